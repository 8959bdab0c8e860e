"""LLS48: 48 liver operations, each sampled as clips of five frames that lie about 90 s apart.

The release does not give the clips' times. Frame f of an operation's clip c is numbered
100 * c + f, so an operation is one video with gaps, and is scored as one, as its authors do.
"""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from spirit.data.labels.classes import from_lists
from spirit.data.readers import base, per_video
from spirit.data.records import Classes, Dataset, Fold, Video
from spirit.errors import InputError, some
from spirit.storage.files import read_json, read_text

LABELS = "dataframe/LLS48_TRI195.csv"
FOLDS = "splits/folds.json"
FOLDS_EXAMPLE = '{"folds": {"0": ["VID01"]}}'
CLIP_SPACING = 100
FRAMES_PER_CLIP = 5
# One training operation in this many is set aside for validation.
VALIDATION_STEP = 8
IMAGE_PATH = re.compile(r"(?P<video>VID\d+)/\d+_(?P<clip>\d{3})/frame_0*(?P<frame>[1-5])\.png")

Row = dict[str, str]


class Reader(base.Reader):
    layout = f"data/VID01/01_001/frame_00001.png, {LABELS}, dict/ and {FOLDS}"

    def read(self, dataset: Dataset) -> None:
        path = dataset.root / LABELS
        if not path.exists():
            return
        dataset.classes = _read_classes(dataset.root / "dict")
        dataset.max_clip_seconds = CLIP_SPACING - FRAMES_PER_CLIP
        columns = [f"tri{id}" for id in range(len(dataset.classes.names("triplet")))]
        for id, rows in _rows_by_video(path, columns).items():
            with dataset.collecting(id):
                _add_video(dataset, id, rows, columns)

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        """Test on each published fold in turn. The release names no validation videos."""
        path = dataset.root / FOLDS
        if not dataset.videos:
            return {}
        if not path.exists():
            dataset.error(
                f"{path}: no such file. It lists the benchmark's five folds, and comes with the "
                f"dataset. Extract it there, or write it in the form {FOLDS_EXAMPLE}"
            )
            return {}
        tests = _read_folds(path)
        folds = []
        for number, test in enumerate(tests, 1):
            others = sorted(id for fold in tests if fold is not test for id in fold)
            val = others[VALIDATION_STEP - 1 :: VALIDATION_STEP] or others[-1:]
            train = [id for id in others if id not in val]
            folds.append(Fold(f"lls48 cross-validation, fold {number}", train, val, test))
        return {"official": folds, "crossval": folds}


def _read_classes(folder: Path) -> Classes:
    """Read lines such as `3:clip`. A triplet's name is those of its parts, joined by commas."""
    lists = {}
    for kind in ("instrument", "verb", "target", "triplet"):
        path = folder / f"{kind}_class_mapping.txt"
        lines = [line.partition(":") for line in read_text(path).splitlines() if line.strip()]
        names = {id.strip(): name.strip() for id, _, name in lines}
        ids = [str(id) for id in range(len(lines))]
        if names.keys() != set(ids):
            raise InputError(f"{path}: each line must be ID:NAME, with ids that count up from 0")
        lists[f"{kind}s"] = [names[id] for id in ids]
    return from_lists(lists, folder)


def _rows_by_video(path: Path, triplet_columns: list[str]) -> dict[str, list[Row]]:
    table = csv.DictReader(read_text(path).splitlines(), restval="")
    by_video = defaultdict(list)
    try:
        header = table.fieldnames or ()
        if absent := [c for c in ("video", "image_path", *triplet_columns) if c not in header]:
            raise InputError(f"{path}: has no column {some(absent)}. Download it again")
        for row in table:
            by_video[row["video"]].append(row)
    except csv.Error as error:
        raise InputError(f"{path}: line {table.line_num} cannot be read: {error}") from None
    return by_video


def _add_video(dataset: Dataset, id: str, rows: list[Row], triplet_columns: list[str]) -> None:
    path, numbers, flags, files = dataset.root / LABELS, [], [], {}
    for row in rows:
        image = IMAGE_PATH.fullmatch(row["image_path"])
        if not image or image["video"] != id:
            raise InputError(
                f"{path}: the image_path {row['image_path']!r:.80} is not of the form "
                f"{id}/01_001/frame_00001.png, with a frame from 1 to {FRAMES_PER_CLIP}"
            )
        cells = [row[column] for column in triplet_columns]
        if not set(cells) <= {"0", "1"}:
            raise InputError(f"{path}: the triplets of {image[0]} are not all 0 or 1")
        number = CLIP_SPACING * int(image["clip"]) + int(image["frame"])
        numbers.append(number)
        flags.append([cell == "1" for cell in cells])
        files[number] = dataset.root / "data" / image[0]
    order = per_video.frame_order(np.array(numbers), path)
    dataset.videos[id] = Video(id, path, np.array(numbers)[order], np.array(flags)[order])
    dataset.frame_files[id] = files


def _read_folds(path: Path) -> list[list[str]]:
    folds = read_json(path, limit_mb=1).get("folds")
    tests = [folds[key] for key in sorted(folds)] if isinstance(folds, dict) else []
    are_lists = all(isinstance(test, list) for test in tests)
    if not tests or not are_lists or not all(isinstance(id, str) for t in tests for id in t):
        raise InputError(
            f"{path}: `folds` must give a list of video ids for each fold, as in {FOLDS_EXAMPLE}"
        )
    return tests
