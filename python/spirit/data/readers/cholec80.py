"""Cholec80: phases in `<video>-phase.txt`, and the tools in view in `<video>-tool.txt`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spirit.config import options as declared
from spirit.data.labels.tables import read_sheet
from spirit.data.labels.tracks import Track
from spirit.data.readers import base, per_video
from spirit.data.readers.phase_file import ENDING, PREDICTED, read_phase_file
from spirit.data.records import Classes, Clock, Dataset, Fold, Integers, Video
from spirit.data.sources.layout import label_files
from spirit.errors import InputError, some
from spirit.loader._arguments import as_rate
from spirit.storage.files import read_text

PHASES = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
TOOLS = ("Grasper", "Bipolar", "Hook", "Scissors", "Clipper", "Irrigator", "SpecimenBag")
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
        tool_files = label_files(dataset.root, ("tool_annotations",), "-tool.txt")
        per_video.read_each(dataset, files, self._read_one)
        dataset.classes = Classes(
            phases=PHASES if files else (), events=TOOLS if tool_files else ()
        )
        for id, path in tool_files.items():
            with dataset.collecting(id, "event"):
                video = dataset.videos.get(id) or Video(id, path, clock=self._clock)
                tools = Track.of_frames(*_read_tools(path, video), self._clock)
                dataset.videos[id] = replace(video, tracks={**video.tracks, "event": tools})
        if self.options.fps is None:
            _warn_of_doubtful_rate(dataset)

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        ids = [f"video{number:02}" for number in range(1, 81)]
        return {"official": [Fold("cholec80", train=ids[:40], val=[], test=ids[40:])]}

    def _read_one(self, _: Dataset, id: str, path: Path) -> tuple[Video, Classes]:
        if PREDICTED in read_text(path).partition("\n")[0]:
            raise InputError(
                f"{path}: holds a model's predictions, which are no labels. Move it out of the "
                "dataset, or check it with `spirit review`"
            )
        numbers, phases = read_phase_file(path, PHASES)
        return Video(id, path, numbers, phases=phases, clock=self._clock), Classes(phases=PHASES)

    @property
    def _clock(self) -> Clock:
        return Clock(as_rate(self.options.fps or FPS).limit_denominator(1001))


def _read_tools(path: Path, video: Video) -> tuple[Integers, NDArray[np.int8]]:
    """Read rows of a frame number, and a 0 or 1 for each tool."""
    sheet = read_sheet(path, dict.fromkeys(("Frame", *TOOLS), ()), ("Frame", *TOOLS))
    if sheet.faults:
        raise InputError(sheet.faults[0])
    for row, cells in sheet.rows.items():
        if not cells["Frame"].isdecimal() or any(cells[tool] not in ("0", "1") for tool in TOOLS):
            raise sheet.fault(row, "is not a frame number and a 0 or 1 for each tool")
    rows = sheet.rows.values()
    numbers = per_video.whole_numbers([cells["Frame"] for cells in rows], path, "frame")
    tools = np.array([[cells[tool] == "1" for tool in TOOLS] for cells in rows], np.int8)
    order = per_video.frame_order(numbers, path)
    if not len(order):
        raise InputError(f"{path}: labels no frame")
    if "phase" in video.tracks:
        shared = np.isin(numbers[order], video.at_rate(None).numbers)
        # The last row may lie a frame past the phases.
        if not shared[:-1].all():
            frame = numbers[order][~shared][0]
            raise InputError(f"{path}: frame {frame} is not in the file of phases")
        order = order[shared]
    return numbers[order], tools[order]


def _warn_of_doubtful_rate(dataset: Dataset) -> None:
    """Warn of the files that are numbered one by one, and are too short for that at 25 fps."""
    short = [
        video
        for video in (video.at_rate(None) for video in dataset.videos.values())
        if len(video.numbers) > 1
        and video.numbers[-1] < FEW_FRAMES
        and np.median(np.diff(video.numbers)) == 1
    ]
    if not short:
        return
    doubt = (
        f"{some(video.label_file.name for video in short)}: read as frames at 25 fps, so "
        f"{short[0].id} lasts only {short[0].numbers[-1] / FPS:.0f} s. If the numbers count "
        "seconds (1 fps), every time is 25 times too short and --relaxed 25 times too wide: give "
        "--set data.format_options.fps=1, or =25 to confirm"
    )
    dataset.warn(doubt)
    dataset.doubts |= {video.id: doubt for video in short}
