"""MultiBypass-4C-T40."""

from __future__ import annotations

import re
from fractions import Fraction
from pathlib import Path

import numpy as np

from spirit.data.labels.classes import published
from spirit.data.readers import base, per_video
from spirit.data.records import UNLABELLED, Classes, Dataset, Fold, Video
from spirit.data.sources.layout import label_files
from spirit.errors import some
from spirit.storage.files import read_json

LABEL_FOLDERS = ("label_files_challenge", "label_files", "labels")
# The starter kit's 14 training videos. Its other two validate, as the paper's two do.
TRAIN = [f"C1V{number}" for number in (1, 3, 4, 5, 6, 7)]
TRAIN += [f"C2V{number}" for number in (1, 2, 3, 4, 10, 11, 12, 14)]
VAL = ["C2V5", "C2V6"]
PUBLIC_TESTS = 9
_PARTS = ("instrument_id", "verb_id", "target_id")


class Reader(base.Reader):
    layout = "videos/C1V1/000000.jpg (or videos/C1V1.mp4) and label_files_challenge/C1V1.json"
    # The paper's lists are not published, so its proportions stand in.
    default_split = "all-centers"

    def read(self, dataset: Dataset) -> None:
        per_video.read_each(dataset, label_files(dataset.root, LABEL_FOLDERS, ".json"), _read_one)

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        return {"challenge": [_challenge(dataset.ids)]}


def _challenge(ids: list[str]) -> Fold:
    """Train and validate on the 16 released videos, and test on the 9 public test videos.

    Those come from C1 and C2. The hidden test set has 5 videos each from C1, C3 and C4.
    """
    test = [id for id in ids if id[:3] in ("C1V", "C2V") and id not in TRAIN + VAL]
    if len(test) == PUBLIC_TESTS:
        return Fold("challenge", TRAIN, VAL, test)
    if len(test) > PUBLIC_TESTS:
        caveat = (
            f"has {len(test)} videos of C1 and C2 beside the challenge's 16 training videos. Its "
            "public test set is 9 of them and the rest of C1 is hidden, but their ids are not "
            f"published. List the test videos in data.test, from {some(test, 20)}"
        )
        return Fold("challenge", TRAIN, VAL, None, official=False, caveat=caveat)
    caveat = f"has {len(test)} of the challenge's 9 public test videos"
    if not test:
        caveat += (
            f". The score will come from {' and '.join(VAL)}, which also select the epoch, so it "
            "is no held-out result"
        )
    name = f"challenge, with {len(test)} of its 9 test videos"
    return Fold(name, TRAIN, VAL, test, official=False, caveat=caveat)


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
