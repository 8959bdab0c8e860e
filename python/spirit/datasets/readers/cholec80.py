"""Cholec80, whose `<video>-phase.txt` is also the form of phase predictions."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

from spirit.datasets.layout import label_files
from spirit.datasets.readers import base, per_video
from spirit.datasets.readers.phase_file import ENDING, read_phase_file
from spirit.datasets.records import Classes, Clock, Dataset, Fold, Video

PHASES = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)


class Reader(base.Reader):
    layout = "videos/video01.mp4 and phase_annotations/video01-phase.txt"

    def read(self, dataset: Dataset) -> None:
        files = label_files(dataset.root, ("phase_annotations",), ENDING)
        per_video.read_each(dataset, files, _read_one)

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        ids = [f"video{number:02}" for number in range(1, 81)]
        return {"official": [Fold("cholec80", train=ids[:40], val=[], test=ids[40:])]}


def _read_one(_: Dataset, id: str, path: Path) -> tuple[Video, Classes]:
    numbers, phases = read_phase_file(path, PHASES)
    return Video(id, path, numbers, phases=phases, clock=Clock(Fraction(25))), Classes(
        phases=PHASES
    )
