"""A recording's predictions and labels as stretches of time, and which of them are least sure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from spirit.data.labels.run_lengths import runs
from spirit.data.records import Integers
from spirit.evaluation.predictions.scores import Scores, best_classes, durations

# Below this certainty, averaged over a few samples, part of a stretch is a doubt of its own.
SURE = 0.8
SMOOTHING_SAMPLES = 5
MAX_DOUBTS = 2000


class Stretch(NamedTuple):
    """A class from the sample `start` up to but not including `end`."""

    start: int
    end: int
    id: int


def row_of_each_sample(starts: Integers, lengths: Integers, total: int) -> Integers:
    """Return [total]: which of the rows that last from `starts` covers each sample, or -1."""
    times = np.arange(total)
    rows = np.searchsorted(starts, times, side="right") - 1
    return np.where((rows >= 0) & (times < (starts + lengths)[rows]), rows, -1)


def per_sample(scores: Scores) -> NDArray[np.floating]:
    """Return [samples, C] from the recording's start, with NaN where there is no prediction."""
    lengths = durations(scores.samples, scores.label_fps)
    rows = row_of_each_sample(scores.samples, lengths, int(scores.samples[-1] + lengths[-1]))
    return np.where(rows[:, None] >= 0, scores.values[rows], np.nan)


def predicted(values: NDArray[np.floating], threshold: float | None) -> NDArray[np.bool_]:
    """Flag the classes that reach `threshold` or, without one, the best."""
    if threshold is not None:
        return values >= threshold
    return (best_classes(values)[:, None] == np.arange(values.shape[1])) & ~np.isnan(values)


def stretches(flags: NDArray[np.bool_]) -> list[Stretch]:
    """Turn flags [samples, C] into each class's runs, in order of time."""
    found = []
    for id, column in enumerate(flags.T):
        starts, stops = runs(column)
        shown = column[starts]
        pairs = zip(starts[shown].tolist(), stops[shown].tolist(), strict=True)
        found += [Stretch(start, stop, id) for start, stop in pairs]
    return sorted(found)


def disputes(disputed: NDArray[np.bool_], is_exclusive: bool) -> list[Stretch]:
    """Return what there is to settle, in order of time. Phases are settled all at once."""
    return stretches(disputed.max(axis=1, keepdims=True) if is_exclusive else disputed)


def certainties(values: NDArray[np.floating], threshold: float | None) -> NDArray[np.floating]:
    """Return the score of a class that excludes the others.

    One that may overlap is least certain, 0.5, at the threshold, and certain at scores of 0 and 1.
    """
    if threshold is None:
        return values
    room = np.where(values >= threshold, 1 - threshold, threshold)
    return 0.5 + 0.5 * np.abs(values - threshold) / np.maximum(room, 1e-9)


def doubts(values: NDArray[np.floating], threshold: float | None) -> list[Stretch]:
    """Return what to look at, the least certain first.

    Predicted stretches are cut where they turn unsure. If classes overlap, the stretches in which
    one nearly reaches the threshold count too.
    """
    flags, certainty = predicted(values, threshold), certainties(values, threshold)
    decisive = certainty.max(axis=1, keepdims=True) if threshold is None else certainty
    smooth = uniform_filter1d(np.nan_to_num(decisive, nan=1), SMOOTHING_SAMPLES, axis=0)
    unsure = smooth < SURE
    found = stretches(flags & unsure) + stretches(flags & ~unsure)
    if threshold is not None:
        found += stretches(unsure & (values < threshold))
    sums = np.pad(np.nancumsum(certainty, axis=0, dtype=np.float64), ((1, 0), (0, 0)))
    found.sort(key=lambda s: ((sums[s.end, s.id] - sums[s.start, s.id]) / (s.end - s.start), s))
    return found[:MAX_DOUBTS]
