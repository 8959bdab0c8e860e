"""CholecT45."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from spirit.datasets.classes import published
from spirit.datasets.layout import label_files
from spirit.datasets.readers import per_video
from spirit.datasets.records import Classes, Dataset, Video
from spirit.errors import InputError
from spirit.files import read_text

LAYOUT = "data/VID01/000000.png (or data/VID01.mp4) and triplet/VID01.txt"


def read(dataset: Dataset) -> None:
    folder = next(
        (
            up / "dict"
            for up in (dataset.root, dataset.root.absolute().parent)
            if (up / "dict").is_dir()
        ),
        dataset.root / "dict",
    )
    lists = {
        kind: _names(folder / f"{kind}.txt")
        for kind in ("instrument", "verb", "target", "triplet")
        if (folder / f"{kind}.txt").exists()
    }
    classes = Classes(per_video.categories(lists, published("cholect50"), folder).ontology)
    files = label_files(dataset.root, ("triplet",), ".txt")
    files = {id: path for id, path in files.items() if id.lower() not in ("readme", "license")}
    per_video.read_each(dataset, files, partial(_read_one, classes))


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
