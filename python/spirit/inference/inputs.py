"""A recording without labels, opened as a model's samples."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

from spirit.datasets.records import MAX_NUMBER, Clock, Integers
from spirit.datasets.sampling import resample, whole_seconds
from spirit.errors import InputError
from spirit.loader import Frames, open_frames
from spirit.loader._frames import as_rate
from spirit.models.card import Card


def open_input(
    path: Path, card: Card, folder_fps: float | None
) -> tuple[Frames, Integers, Integers]:
    """Return a recording's samples, its whole seconds, and their frame numbers.

    A folder keeps its files' numbers. A video is numbered as the training set was.
    """
    folder_fps = 1 if folder_fps is None else folder_fps
    frames, clock = open_frames(path, None if path.is_dir() else card.fps, card.size), card.clock
    if path.is_dir():
        if frames.numbers[-1] >= MAX_NUMBER // 1000:
            raise InputError(f"{path}: its files' numbers are too large to be frame numbers")
        rate = Fraction(as_rate(folder_fps)).limit_denominator(1001)
        clock = Clock(rate, min(clock.origin, int(frames.numbers[0])))
        frames = resample(frames, clock, card.fps)
    seconds = whole_seconds(frames, card.fps)
    if not len(seconds):
        raise InputError(f"{path}: has no frame on a whole second at {folder_fps:g} fps")
    return frames, seconds, clock.number(seconds)
