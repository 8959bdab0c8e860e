"""CholecT50."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from spirit.data.labels.classes import published
from spirit.data.readers import base, per_video
from spirit.data.readers.cholect45 import FOLDS, cross_validation, video_ids
from spirit.data.records import UNLABELLED, Classes, Dataset, Fold, Video
from spirit.data.sources.layout import label_files
from spirit.errors import InputError
from spirit.storage.files import read_json

TRAIN = (
    *(1, 15, 26, 40, 52, 65, 79, 2, 18, 27, 43, 56, 66, 92, 4, 22, 31, 47),
    *(57, 68, 96, 5, 23, 35, 48, 60, 70, 103, 13, 25, 36, 49, 62, 75, 110),
)
VAL = (8, 12, 29, 50, 78)
TEST = (6, 51, 10, 73, 14, 74, 32, 80, 42, 111)
# The video that each of CholecT45's folds gains.
ADDED_TO_FOLDS = (111, 96, 103, 110, 92)


class Reader(base.Reader):
    layout = "videos/VID01/000000.png (or videos/VID01.mp4) and labels/VID01.json"

    def read(self, dataset: Dataset) -> None:
        per_video.read_each(dataset, label_files(dataset.root, ("labels",), ".json"), _read_one)

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        tests = [(*fold, added) for fold, added in zip(FOLDS, ADDED_TO_FOLDS, strict=True)]
        return {
            "official": [Fold("cholect50", video_ids(TRAIN), video_ids(VAL), video_ids(TEST))],
            "crossval": cross_validation("cholect50", tests),
        }


def _read_one(dataset: Dataset, id: str, path: Path) -> tuple[Video, Classes]:
    content, faults = read_json(path), per_video.FileFaults(dataset, id, path)
    lists = {kind: names.items() for kind, names in content.get("categories", {}).items()}
    classes = per_video.categories(lists, published("cholect50"), path)
    assert classes.ontology
    annotations = content["annotations"]
    numbers = per_video.whole_numbers([int(frame) for frame in annotations], path, "frame")
    picked = []
    for frame, instances in zip(numbers.tolist(), annotations.values(), strict=True):
        for row in instances:
            if len(row) != 15:
                raise InputError(f"{path}: frame {frame} has a row of {len(row)} numbers, not 15")
            picked.append((frame, row[0], row[1], row[7], row[8], row[14]))
    numbers = numbers[per_video.frame_order(numbers, path)]
    # The columns are the frame, triplet, instrument, verb, target and phase.
    rows = per_video.whole_numbers(picked, path, "id").reshape(-1, 6)
    with_phase = rows[faults.in_range(rows[:, 0], rows[:, 5], "phase", len(classes.phases))]
    places, phases = np.searchsorted(numbers, with_phase[:, 0]), np.full(len(numbers), UNLABELLED)
    phases[places] = with_phase[:, 5]
    conflicting = places[phases[places] != with_phase[:, 5]]
    if len(conflicting):
        dataset.warn(
            f"{path}: frame {numbers[conflicting[0]]} has two phases, so it counts as neither", id
        )
        phases[conflicting] = UNLABELLED
    triplets = faults.multi_hot(numbers, rows[:, :5], classes.ontology)
    return Video(id, path, numbers, triplets, phases), classes
