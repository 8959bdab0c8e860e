"""A recording without labels, opened as a model's samples."""

from __future__ import annotations

import math
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np

from spirit.config.schema import Cache
from spirit.data.features.files import is_features
from spirit.data.labels.clock import Clock, Integers, Seconds, samples_at
from spirit.data.records import MAX_NUMBER
from spirit.data.sampling import Samples, Sampling, label_times, resample
from spirit.data.sources.joined import Source
from spirit.errors import InputError, log
from spirit.evaluation.predictions.scores import MAX_GAP_SECONDS
from spirit.loader import Frames, open_frames
from spirit.loader._arguments import as_rate
from spirit.models.card import Card
from spirit.storage.runs.folder import Run

# More files than this, numbered one by one, are more likely every frame than every second.
LONGEST_OPERATION = 12 * 3600
_OPTION = "--folder-fps (folder_fps in Python)"


def open_input(path: Source, card: Card, folder_fps: float) -> tuple[Frames, Seconds, Integers]:
    """Return a recording's samples, the times to predict, and their frame numbers.

    A folder keeps its files' numbers. A video is numbered as the training set was.
    """
    card.require_input(path, is_features(path))
    frames = Sampling.of(card).open(path)
    clock = card.clock
    if isinstance(path, Path) and path.is_dir():
        clock = _folder_clock(path, frames.numbers, card, folder_fps)
        if math.ceil(clock.rate) < card.label_fps:
            raise InputError(
                f"{path}: at {folder_fps:g} fps, has too few frames for a model that predicts "
                f"{card.label_fps} a second; check {_OPTION}"
            )
        frames = resample(frames, clock, card.fps)
    seconds = label_times(frames, card.fps, card.label_fps)
    if not len(seconds):
        raise InputError(f"{path}: has no frame on a whole second at {folder_fps:g} fps")
    return frames, seconds, clock.number(samples_at(seconds, card.label_fps), card.label_fps)


def open_samples(
    source: Source, card: Card, folder_fps: float, store: Path | None = None
) -> tuple[Samples, Integers]:
    """Return a recording as the cache knows it, and the frame numbers of the times to predict.

    Args:
        store: Holds the video's samples, so that they need not be decoded again.
    """
    frames, seconds, numbers = open_input(store or source, card, folder_fps)
    return Samples.of(source, frames, seconds, Sampling.of(card)), numbers


def cache_budget(weights: Path) -> float:
    """Return `cache.budget_gb` of the run that holds a weights file, or else the default."""
    with suppress(InputError):
        if (run := Run(weights.parent)).exists:
            return run.config.cache.budget_gb
    return Cache().budget_gb


def folder_rate(path: Source, card: Card, given: float | None) -> float:
    """Return how many file numbers make a second: as given, or as the numbers and the model tell.

    Says what was assumed, and what the numbers lose. A video file needs no rate, and gets 1.
    """
    if not (isinstance(path, Path) and path.is_dir()):
        return 1
    numbers = open_frames(path, size=card.size).numbers
    rate = _likely_rate(path, numbers, card) if given is None else given
    clock = _folder_clock(path, numbers, card, rate)
    if (share := _share_of_seconds(numbers, clock)) < 0.9:
        message = (
            f"{path}: at {rate:g} fps, {1 - share:.0%} of the seconds that have files have none on "
            f"the second, and are not predicted; check {_OPTION}"
        )
        if share < 0.5:
            raise InputError(message)
        log.warning("%s", message)
    without_frames = clock.sample(numbers[1:]) - clock.sample(numbers[:-1] + 1)
    if gaps := int((without_frames >= MAX_GAP_SECONDS).sum()):
        log.warning(
            "%s: segments and durations do not span its gaps of over %d s (%d)",
            path,
            MAX_GAP_SECONDS,
            gaps,
        )
    return rate


def _folder_clock(path: Path, numbers: Integers, card: Card, fps: float) -> Clock:
    if numbers[-1] >= MAX_NUMBER // 1000:
        raise InputError(f"{path}: its files' numbers are too large to be frame numbers")
    rate = Fraction(as_rate(fps)).limit_denominator(1001)
    # Files 1, 26, 51 count from 1, and files 0, 25, 50 from 0, whatever the training set did.
    origins = [origin for origin in (card.clock.origin, 0, 1) if origin <= numbers[0]]
    clocks = [Clock(rate, origin) for origin in origins]
    likeliest = (clock for clock in clocks if _share_of_seconds(numbers, clock) >= 0.9)
    return next(likeliest, clocks[0])


def _share_of_seconds(numbers: Integers, clock: Clock) -> float:
    """Of the seconds that the files lead up to, return the share that has its very frame."""
    seconds = np.unique(clock.sample(numbers))
    wanted = clock.number(seconds)
    # Files may end within a second.
    wanted = wanted[wanted <= numbers[-1]]
    return float(np.isin(wanted, numbers).mean()) if len(wanted) else 0


def _likely_rate(path: Path, numbers: Integers, card: Card) -> float:
    """Take the numbers as frames at the training set's rate or as seconds, if only one fits."""
    trained = float(card.clock.rate)
    step = float(np.median(np.diff(numbers))) if len(numbers) > 1 else 1
    if step < 2 and len(numbers) > LONGEST_OPERATION:
        raise InputError(
            f"{path}: its {len(numbers):,} files would last {len(numbers) / 3600:.0f} hours at "
            f"one a second; give their rate with {_OPTION}"
        )
    if card.label_fps > 1:
        raise InputError(f"{path}: say how many of its file numbers make a second, with {_OPTION}")
    if len(numbers) == 1 or (trained <= 2 and step < 2):
        return 1
    on_seconds = _share_of_seconds(numbers, _folder_clock(path, numbers, card, trained)) >= 0.9
    if trained <= 2 or step < int(trained) or not on_seconds:
        numbered = "seconds" if trained <= 2 else f"frame numbers at {trained:g} fps"
        raise InputError(
            f"{path}: its files' numbers are {step:g} apart, and could count seconds or frames "
            f"(the model was trained on {numbered}); say how many make a "
            f"second with {_OPTION}: 1 for seconds, or the video's rate"
        )
    log.info("%s: its files are taken as frame numbers at %g fps, as in training", path, trained)
    return trained
