"""Cholec80, whose `<video>-phase.txt` is also the form of phase predictions."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from spirit.config import options as declared
from spirit.datasets.layout import label_files
from spirit.datasets.readers import base, per_video
from spirit.datasets.readers.phase_file import ENDING, read_phase_file
from spirit.datasets.records import Classes, Clock, Dataset, Fold, Video
from spirit.errors import some
from spirit.loader._frames import as_rate

PHASES = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
FPS = 25
# Ten minutes at 25 fps, which is short for an operation, and four hours at 1 fps, which is long.
FEW_FRAMES = 15_000


class Reader(base.Reader):
    layout = "videos/video01.mp4 and phase_annotations/video01-phase.txt"

    class Options(declared.Options):
        fps: Annotated[float, Field(ge=0.001, le=1000)] | None = None
        """How many of the files' frame numbers make a second; by default 25."""

    def read(self, dataset: Dataset) -> None:
        files = label_files(dataset.root, ("phase_annotations",), ENDING)
        per_video.read_each(dataset, files, self._read_one)
        if self.options.fps is None and (doubt := rate_doubt(dataset.videos.values())):
            dataset.warn(doubt)

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        ids = [f"video{number:02}" for number in range(1, 81)]
        return {"official": [Fold("cholec80", train=ids[:40], val=[], test=ids[40:])]}

    def _read_one(self, _: Dataset, id: str, path: Path) -> tuple[Video, Classes]:
        numbers, phases = read_phase_file(path, PHASES)
        clock = Clock(as_rate(self.options.fps or FPS).limit_denominator(1001))
        return Video(id, path, numbers, phases=phases, clock=clock), Classes(phases=PHASES)


def rate_doubt(videos: Iterable[Video]) -> str | None:
    """Describe the files that are numbered one by one, and are too short for that at 25 fps."""
    short = [
        video
        for video in videos
        if len(video.numbers) > 1
        and video.numbers[-1] < FEW_FRAMES
        and np.median(np.diff(video.numbers)) == 1
    ]
    if not short:
        return None
    return (
        f"{some(video.label_file.name for video in short)}: read as frames at 25 fps, so "
        f"{short[0].id} lasts only {short[0].numbers[-1] / FPS:.0f} s. If the numbers count "
        "seconds (1 fps), every time is 25 times too short and --relaxed 25 times too wide: give "
        "--set data.format_options.fps=1, or =25 to confirm"
    )
