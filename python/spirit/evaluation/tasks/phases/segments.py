"""Segments of one phase, and the two metrics that compare them (Lea et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spirit.data.labels.run_lengths import runs
from spirit.data.records import Integers, Video
from spirit.evaluation.metrics import Flags
from spirit.evaluation.predictions.scores import MAX_GAP_SECONDS

# The least intersection over union, in percent, at which a predicted segment is right.
OVERLAPS = (10, 25, 50)


class Segments(NamedTuple):
    """Each segment's phase, its first row, and the row after its last."""

    phases: Integers
    starts: Integers
    ends: Integers


def follows_gap(video: Video) -> Flags:
    """Mark the scored frames that come after unlabelled time."""
    whole, listed = video.at_rate(video.label_fps), video.tracks["phase"].frames
    if listed is not None:
        whole = whole.rows(np.isin(whole.numbers, listed))
    rows = np.flatnonzero(whole.ids("phase") >= 0)
    numbers = whole.numbers[rows]
    if len(rows) < 2:
        return np.zeros(len(video.numbers), bool)
    if listed is None:
        is_gap = np.diff(whole.clock.sample(numbers, whole.label_fps or 1)) > 1
    else:
        steps, skips_unlabelled_frame = np.diff(numbers), np.diff(rows) > 1
        is_gap = skips_unlabelled_frame | (steps > _longest_step(steps, float(whole.clock.rate)))
    # With --overlap, only some of the labelled frames are scored.
    gaps_before = np.append(0, np.cumsum(is_gap))[np.searchsorted(numbers, video.numbers)]
    return np.diff(gaps_before, prepend=gaps_before[0]) > 0


def _longest_step(steps: Integers, rate: float) -> float:
    """Return how far apart two labelled frames may be without a gap between them.

    Evenly spaced labels may lack a single frame. Uneven ones are a sample of the video, in which
    each label stands for the time up to the next.
    """
    usual = np.quantile(steps, 0.5, method="lower")
    is_even = np.mean(np.abs(steps - usual) <= usual / 10) >= 0.75
    return 2 * usual if is_even else max(2 * usual, MAX_GAP_SECONDS * rate)


def segments_of(
    ids: Integers, breaks: Flags | None = None, background: Sequence[int] = ()
) -> Segments:
    """Cut ids [N] wherever they change, and before each row in `breaks`. Drop the background."""
    starts, ends = runs(ids, breaks)
    counts = np.isin(ids[starts], background, invert=True)
    return Segments(ids[starts][counts], starts[counts], ends[counts])


def segments_found(truth: Segments, predicted: Segments) -> Integers:
    """Count the true segments that are found, at each of `OVERLAPS`.

    A predicted segment points to the true one of its phase that it overlaps best. Each true
    segment is found once, so any other prediction that points to it is a false alarm.
    """
    is_found = np.zeros((len(truth.phases), len(OVERLAPS)), bool)
    for phase, start, end in zip(*predicted, strict=True):
        met = slice(np.searchsorted(truth.ends, start, "right"), np.searchsorted(truth.starts, end))
        if met.start < met.stop:
            shared = np.minimum(truth.ends[met], end) - np.maximum(truth.starts[met], start)
            union = np.maximum(truth.ends[met], end) - np.minimum(truth.starts[met], start)
            overlaps = np.where(truth.phases[met] == phase, shared / union, 0)
            is_found[met.start + overlaps.argmax()] |= overlaps.max() >= np.divide(OVERLAPS, 100)
    return is_found.sum(axis=0)


def edit_score(truth: Segments, predicted: Segments) -> float:
    """Return 1 - the Levenshtein distance between the orders of segments, over the longer order."""
    short, long = sorted((truth.phases, predicted.phases), key=len)
    if not len(long):
        return np.nan
    row = steps = np.arange(len(long) + 1)
    for k, phase in enumerate(short, 1):
        row = np.append(k, np.minimum(row[1:] + 1, row[:-1] + (long != phase)))
        row = np.minimum.accumulate(row - steps) + steps
    return 1 - row[-1] / len(long)
