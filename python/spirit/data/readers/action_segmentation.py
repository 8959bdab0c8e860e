"""The layout of MS-TCN and its successors, in which 50 Salads, GTEA and Breakfast are shared."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from spirit.config import options as declared
from spirit.data.labels.classes import from_lists, name_key
from spirit.data.readers import base, per_video
from spirit.data.records import MAX_SECONDS, Classes, Clock, Dataset, Fold, Video
from spirit.data.sources.layout import visible
from spirit.errors import InputError, some, suggestion
from spirit.storage.files import read_text

_BUNDLE = re.compile(r"(train|test)\.split(\d+)\.bundle")


def has_layout(root: Path) -> bool:
    """Whether a folder holds mapping.txt, and groundTruth/ with text files."""
    return (root / "mapping.txt").is_file() and bool(_label_files(root))


class Reader(base.Reader):
    layout = "groundTruth/VIDEO.txt, mapping.txt, features/VIDEO.npy and splits/"

    class Options(declared.Options):
        fps: Annotated[float, Field(ge=0.001, le=1000)] | None = None
        """How many lines of a file in groundTruth/ make a second."""

    def read(self, dataset: Dataset) -> None:
        if not (files := _label_files(dataset.root)):
            return
        if not self.options.fps:
            raise InputError(
                f"{dataset.root / 'groundTruth'}: has a line for each frame, and does not say how "
                "many make a second. Give that rate, as in --set data.format_options.fps=15"
            )
        clock = Clock(Fraction(self.options.fps).limit_denominator(1001))
        classes = _read_mapping(dataset.root / "mapping.txt")
        per_video.read_each(dataset, files, partial(_read_one, classes, clock))

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        """Make a fold of each pair of bundles. Where one is missing, it is the other videos."""
        bundles: dict[int, dict[str, list[str]]] = {}
        for path in visible(dataset.root / "splits"):
            if match := _BUNDLE.fullmatch(path.name):
                bundles.setdefault(int(match[2]), {})[match[1]] = _read_bundle(path)
        folds = []
        for number, lists in sorted(bundles.items()):
            listed = {id for ids in lists.values() for id in ids}
            rest = [id for id in dataset.ids if id not in listed]
            train, test = lists.get("train", rest), lists.get("test", rest)
            folds.append(Fold(f"split {number}", train, [], test, official=len(lists) == 2))
        return {"official": folds, "crossval": folds} if folds else {}


def _label_files(root: Path) -> dict[str, Path]:
    files = visible(root / "groundTruth")
    return {path.stem: path for path in files if path.suffix.lower() == ".txt"}


def _read_mapping(path: Path) -> Classes:
    """Read lines such as `0 cut_tomato`."""
    pairs = []
    for row, line in enumerate(read_text(path, limit_mb=4).splitlines(), 1):
        if match := re.fullmatch(r"\s*(\d{1,9})\s+(\S.*)", line):
            pairs.append((int(match[1]), match[2]))
        elif line.strip():
            raise InputError(f"{path}: line {row} is not an id and a name, such as `0 cut_tomato`")
    return from_lists({"phases": [name for _, name in sorted(pairs)]}, path)


def _read_one(
    classes: Classes, clock: Clock, _: Dataset, id: str, path: Path
) -> tuple[Video, Classes]:
    """Read a class's name from each line."""
    lines = read_text(path).rstrip().splitlines()
    if not lines:
        raise InputError(f"{path}: labels no frame")
    if len(lines) > MAX_SECONDS * clock.rate:
        raise InputError(f"{path}: is past the limit of 100 hours; check data.format_options.fps")
    listed = {name_key(name): k for k, name in enumerate(classes.phases)}
    ids = {}
    for name in dict.fromkeys(lines):
        if name_key(name) not in listed:
            hint = suggestion(name[:80], classes.phases) or f"; it has {some(classes.phases)}"
            raise InputError(
                f"{path}: line {lines.index(name) + 1} has {name!r:.80}, which mapping.txt does "
                f"not list{hint}"
            )
        ids[name] = listed[name_key(name)]
    phases = np.array([ids[name] for name in lines])
    return Video(id, path, np.arange(len(lines)), phases=phases, clock=clock), classes


def _read_bundle(path: Path) -> list[str]:
    """Read a video from each line, which may be a path to its labels or to its features."""
    lines = (line.strip() for line in read_text(path, limit_mb=16).splitlines())
    names = (re.split(r"[/\\]", line)[-1] for line in lines if line and not line.startswith("#"))
    return [re.sub(r"\.(txt|npy)$", "", name) for name in names]
