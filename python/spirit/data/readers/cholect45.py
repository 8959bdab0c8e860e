"""CholecT45."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from spirit.data.labels.classes import published
from spirit.data.readers import base, per_video
from spirit.data.records import Classes, Dataset, Fold, Video
from spirit.data.sources.layout import label_files
from spirit.errors import InputError
from spirit.storage.files import read_text

FOLDS = (
    (79, 2, 51, 6, 25, 14, 66, 23, 50),
    (80, 32, 5, 15, 40, 47, 26, 48, 70),
    (31, 57, 36, 18, 52, 68, 10, 8, 73),
    (42, 29, 60, 27, 65, 75, 22, 49, 12),
    (78, 43, 62, 35, 74, 1, 56, 4, 13),
)


class Reader(base.Reader):
    layout = "data/VID01/000000.png (or data/VID01.mp4) and triplet/VID01.txt"

    def read(self, dataset: Dataset) -> None:
        folder = dataset.root / "dict"
        if not folder.is_dir():
            # The root may be the folder of labels itself.
            folder = dataset.root.absolute().parent / "dict"
        lists = {
            kind: _names(folder / f"{kind}.txt")
            for kind in ("instrument", "verb", "target", "triplet")
            if (folder / f"{kind}.txt").exists()
        }
        classes = Classes(per_video.categories(lists, published("cholect50"), folder).ontology)
        files = label_files(dataset.root, ("triplet",), ".txt")
        files = {id: path for id, path in files.items() if id.lower() not in ("readme", "license")}
        per_video.read_each(dataset, files, partial(_read_one, classes))

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        folds = cross_validation("cholect45", FOLDS)
        return {"official": folds, "crossval": folds}


def video_ids(numbers: Iterable[int]) -> list[str]:
    return [f"VID{number:02}" for number in numbers]


def cross_validation(name: str, tests: Sequence[Sequence[int]]) -> list[Fold]:
    """Test on each set in turn, and validate on the last five videos of the others."""
    folds = []
    for k, test in enumerate(tests, 1):
        rest = video_ids(number for other in tests if other != test for number in other)
        folds.append(
            Fold(f"{name} cross-validation, fold {k}", rest[:-5], rest[-5:], video_ids(test))
        )
    return folds


def _names(path: Path) -> list[tuple[str, str]]:
    """Read lines such as `0:grasper`."""
    pairs = [line.partition(":") for line in read_text(path, limit_mb=4).splitlines()]
    return [(id, name.strip()) for id, _, name in pairs if id.strip().isdecimal()]


def _read_one(classes: Classes, _: Dataset, id: str, path: Path) -> tuple[Video, Classes]:
    assert classes.ontology
    count, frames, flags = len(classes.ontology.triplets), [], []
    for row, line in enumerate(read_text(path).splitlines(), 1):
        frame, _comma, rest = "".join(line.split()).rstrip(",").partition(",")
        if not frame:
            continue
        digits = rest[::2]
        if not frame.isdecimal() or rest[1::2] != "," * (count - 1) or digits.strip("01"):
            raise InputError(f"{path}: row {row} is not a frame number and {count} zeros and ones")
        frames.append(int(frame))
        flags.append(digits)
    numbers = per_video.whole_numbers(frames, path, "frame")
    order = per_video.frame_order(numbers, path)
    hot = np.frombuffer("".join(flags).encode(), np.uint8).reshape(len(frames), count) == ord("1")
    return Video(id, path, numbers[order], hot[order]), classes
