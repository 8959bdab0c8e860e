"""MultiBypass-4C-T40."""

from __future__ import annotations

import re
from fractions import Fraction
from pathlib import Path

import numpy as np

from spirit.datasets.classes import published
from spirit.datasets.layout import label_files
from spirit.datasets.readers import per_video
from spirit.datasets.records import UNLABELLED, Classes, Dataset, Video
from spirit.files import read_json

LAYOUT = "videos/C1V1/000000.jpg (or videos/C1V1.mp4) and label_files_challenge/C1V1.json"
LABEL_FOLDERS = ("label_files_challenge", "label_files", "labels")
_PARTS = ("instrument_id", "verb_id", "target_id")


def read(dataset: Dataset) -> None:
    per_video.read_each(dataset, label_files(dataset.root, LABEL_FOLDERS, ".json"), _read_one)


def _read_one(dataset: Dataset, id: str, path: Path) -> tuple[Video, Classes]:
    content, faults = read_json(path), per_video.FileFaults(dataset, id, path)
    lists = {
        kind: [(entry["id"], entry["name"]) for entry in entries]
        for kind, entries in content.get("categories", {}).items()
    }
    classes = per_video.categories(lists, published("multibypass"), path)
    assert classes.ontology
    numbers = per_video.whole_numbers([image["id"] for image in content["images"]], path, "frame")
    order = per_video.frame_order(numbers, path)
    numbers, images = numbers[order], [content["images"][k] for k in order]

    def column(entries: list[dict], key: str) -> np.ndarray:
        values = [-1 if (value := entry.get(key)) is None else value for entry in entries]
        return per_video.whole_numbers(values, path, key)

    entries = content["annotations"]
    keys = [[entry[key] for entry in entries] for key in ("image_id", "category_id")]
    columns = [per_video.whole_numbers(values, path, "id") for values in keys]
    rows = np.stack(columns + [column(entries, key) for key in _PARTS], axis=1)
    phases = column(images, "phase_label")
    known = faults.in_range(numbers, phases, "phase", len(classes.phases))
    rate = images[0].get("fps") if images else None
    centre = re.match(r"(C\d+)V", id)
    video = Video(
        id,
        path,
        numbers,
        triplets=faults.multi_hot(numbers, rows, classes.ontology),
        phases=np.where(known, phases, UNLABELLED),
        raw=(Fraction(rate or 0).limit_denominator(1001), column(images, "raw_id")),
        facts={"centre": centre[1]} if centre else {},
    )
    return video, classes
