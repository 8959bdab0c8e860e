"""MultiBypass140: phases or steps, as intervals in milliseconds."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path

import numpy as np

from spirit.config import options
from spirit.datasets.classes import from_lists, name_key, published
from spirit.datasets.layout import label_files, visible
from spirit.datasets.readers import base, per_video
from spirit.datasets.records import MAX_SECONDS, UNLABELLED, Classes, Clock, Dataset, Video
from spirit.datasets.spreadsheet import read_sheet
from spirit.errors import InputError
from spirit.files import read_json

_OVERLAYS = ("out_of_body", "severe_index")
_CLOCK = Clock(origin=1)


class Reader(base.Reader):
    layout = "<centre>/labels_by70/BBP01.mp4.json, and videos or frame folders named like BBP01"

    class Options(options.Options):
        steps: bool = False

    def read(self, dataset: Dataset) -> None:
        kind = "steps" if self.options.steps else "phases"
        root = dataset.root.absolute()
        files: dict[str, Path] = {}
        for folder in (root, *visible(root), *visible(root / "labels")):
            for id, path in label_files(folder, ("labels_by70",), ".mp4.json").items():
                if files.setdefault(id, path) != path:
                    dataset.error(f"{path}: {id} also has labels in {files[id]}", id)
        if files:
            classes = _classes(root, kind, list(files.values()))
            per_video.read_each(dataset, files, partial(_read_one, kind, classes))


def _classes(root: Path, kind: str, files: list[Path]) -> Classes:
    """Take the names from the dataset's table, since no centre's files hold them all."""
    name = f"{kind.removesuffix('s')}.csv"
    folders = (root, root / "tables", root / "labels", *root.parents[:2])
    if table := next((folder / name for folder in folders if (folder / name).is_file()), None):
        rows = list(read_sheet(table, {"id": (), "name": ()}, ("id", "name")).rows.values())
        if [cells["id"] for cells in rows] != [str(k) for k in range(len(rows))]:
            raise InputError(f"{table}: its ids do not count up from 0")
        names = [cells["name"] for cells in rows if name_key(cells["name"]) not in _OVERLAYS]
        return from_lists({"phases": names}, table)
    if kind == "phases":
        return Classes(phases=published("multibypass").phases)
    raise InputError(f"{root}: has no {name}, the table of steps that comes with {files[0].name}")


def _read_one(
    kind: str, classes: Classes, dataset: Dataset, id: str, path: Path
) -> tuple[Video, Classes]:
    spans = [s for s in read_json(path)[kind] if name_key(s["label_name"]) not in _OVERLAYS]
    spans.sort(key=lambda span: span["start"])
    length = math.ceil(max((span["end"] for span in spans), default=0) / 1000)
    if length > MAX_SECONDS:
        raise InputError(f"{path}: ends at {length} s, past the limit of 100 hours")
    phases, overlaps = np.full(length, UNLABELLED), 0
    for span in spans:
        label, where = span["label_id"], f"{path}: the interval at {span['start']} ms"
        if label not in range(len(classes.phases)):
            raise InputError(f"{where} has id {label}, but {kind} are 0-{len(classes.phases) - 1}")
        if name_key(span["label_name"]) != name_key(classes.phases[label]):
            raise InputError(
                f"{where} calls id {label} {span['label_name']!r}, not {classes.phases[label]!r}"
            )
        if not 0 <= span["start"] <= span["end"]:
            raise InputError(f"{where} starts before 0 or after its end")
        covered = phases[math.ceil(span["start"] / 1000) : math.ceil(span["end"] / 1000)]
        overlaps += int(((covered != UNLABELLED) & (covered != label)).sum())
        covered[:] = label
    if overlaps:
        dataset.warn(
            f"{path}: {overlaps} s lie in two {kind}, and take the one that starts later", id
        )
    folder = path.parent.parent if path.parent.name == "labels_by70" else path.parent
    seconds = np.flatnonzero(phases != UNLABELLED)
    video = Video(
        id,
        path,
        _CLOCK.number(seconds),
        phases=phases[seconds],
        clock=_CLOCK,
        from_intervals=True,
        facts={"centre": folder.name},
    )
    return video, classes
