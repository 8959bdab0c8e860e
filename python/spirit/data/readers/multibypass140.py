"""MultiBypass140: phases or steps, as intervals in milliseconds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from spirit.config import options
from spirit.data.labels.classes import from_lists, name_key, published
from spirit.data.labels.stretches import length, united, without
from spirit.data.labels.tables import read_sheet
from spirit.data.labels.tracks import Interval, Track
from spirit.data.readers import base, per_video
from spirit.data.records import MAX_SECONDS, Classes, Clock, Dataset, Video
from spirit.data.sources.layout import label_files, visible
from spirit.errors import InputError
from spirit.storage.files import read_json

_OVERLAYS = ("out_of_body", "severe_index")
_CLOCK = Clock(origin=1)


class Reader(base.Reader):
    layout = "<centre>/labels_by70/BBP01.mp4.json, and videos or frame folders named like BBP01"

    class Options(options.Options):
        steps: bool = False

    def read(self, dataset: Dataset) -> None:
        root = dataset.root.absolute()
        files: dict[str, Path] = {}
        for folder in (root, *visible(root), *visible(root / "labels")):
            for id, path in label_files(folder, ("labels_by70",), ".mp4.json").items():
                if files.setdefault(id, path) != path:
                    dataset.error(f"{path}: {id} also has labels in {files[id]}", id)
        if not files:
            return
        phases, steps = (
            _names(root, "phase") or published("multibypass").phases,
            _names(root, "step"),
        )
        if self.options.steps and not steps:
            raise InputError(
                f"{root}: has no step.csv, the table of steps that comes with its labels"
            )
        # Which of a file's lists gives each track.
        keys = {"phase": "steps"} if self.options.steps else {"phase": "phases", "step": "steps"}
        classes = (
            Classes(phases=steps) if self.options.steps else Classes(phases=phases, steps=steps)
        )
        per_video.read_each(dataset, files, partial(_read_one, keys, classes))


def _names(root: Path, track: str) -> tuple[str, ...]:
    """Take the names from the dataset's table, if it is there: no centre's files hold them all."""
    folders = (root, root / "tables", root / "labels", *root.parents[:2])
    if not (table := next(filter(Path.is_file, (f / f"{track}.csv" for f in folders)), None)):
        return ()
    rows = list(read_sheet(table, {"id": (), "name": ()}, ("id", "name")).rows.values())
    if [cells["id"] for cells in rows] != [str(k) for k in range(len(rows))]:
        raise InputError(f"{table}: its ids do not count up from 0")
    names = [cells["name"] for cells in rows if name_key(cells["name"]) not in _OVERLAYS]
    return from_lists({"phases": names}, table).phases


def _read_one(
    keys: Mapping[str, str], classes: Classes, dataset: Dataset, id: str, path: Path
) -> tuple[Video, Classes]:
    content, tracks = read_json(path), {}
    for name in classes.tracks:
        if name == "phase" or keys[name] in content:
            with dataset.collecting(id, name):
                spans = content[keys[name]]
                tracks[name], overlap = _track(path, keys[name], spans, classes.names(name))
                if overlap:
                    cause = f"{overlap:.10g} s lie in two {keys[name]}, and take the later"
                    dataset.warn(f"{path}: {cause}", id, name)
    folder = path.parent.parent if path.parent.name == "labels_by70" else path.parent
    return Video(id, path, tracks=tracks, clock=_CLOCK, facts={"centre": folder.name}), classes


def _track(path: Path, kind: str, spans: list[Any], names: Sequence[str]) -> tuple[Track, float]:
    """Return the track, and the seconds that two of its intervals both claim."""
    spans = [span for span in spans if name_key(span["label_name"]) not in _OVERLAYS]
    intervals: list[Interval] = []
    overlap = 0.0
    for span in reversed(sorted(spans, key=lambda span: span["start"])):
        label, where = span["label_id"], f"{path}: the interval at {span['start']} ms"
        if label not in range(len(names)):
            raise InputError(f"{where} has id {label}, but {kind} are 0-{len(names) - 1}")
        if name_key(span["label_name"]) != name_key(names[label]):
            raise InputError(
                f"{where} calls id {label} {span['label_name']!r}, not {names[label]!r}"
            )
        if not 0 <= span["start"] <= span["end"] <= 1000 * MAX_SECONDS:
            raise InputError(f"{where} starts before 0 or after its end, or ends after 100 hours")
        own = [(math.ceil(span["start"]) / 1000, math.ceil(span["end"]) / 1000)]
        later = [interval for interval in intervals if interval.start < own[0][1]]
        others = united(interval[:2] for interval in later if interval.id != label)
        overlap += length(own) - length(without(own, others))
        free = without(own, united(interval[:2] for interval in later))
        intervals += [Interval(start, end, label) for start, end in free]
    return Track.of(intervals), round(overlap, 3)
