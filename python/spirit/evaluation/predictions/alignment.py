"""Giving the rows of a file of predictions the frame numbers that the labels use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spirit.data.labels.clock import samples_at
from spirit.data.records import Integers, Video
from spirit.errors import InputError, log, some
from spirit.evaluation.pairs import OFFER_OVERLAP
from spirit.evaluation.predictions.scores import Prediction


def align(
    sampled: Video,
    labelled_of: Callable[[Video], Video],
    prediction: Prediction,
    *,
    is_ours: bool,
    overlap: bool = False,
    every_frame: bool = False,
) -> tuple[Video, Prediction]:
    """Return the video with the frames to score, and the prediction numbered as those are.

    Args:
        sampled: The video's labels, at the rate of the predictions.
        labelled_of: Keeps the frames that have a label for the task.
        is_ours: SPIRIT wrote it, so that a frame without a label is no sign of wrong numbers.
        overlap: A bare array may be somewhat longer or shorter than the labels.
        every_frame: If labels name every frame, and all of those were predicted, score them all.
    """
    fps = sampled.label_fps or 1
    whole = sampled.at_rate(None) if sampled.is_frame_by_frame else sampled
    # Until the predictions tell where the video ends, a track may have nothing but an open end.
    if not len(labelled_of(whole.ending_at(whole.seconds.max(initial=0))).numbers):
        raise InputError(f"{whole.label_file}: has no label to score {whole.id} against")
    notices: list[str] = []
    if prediction.numbers is None:
        numbers = _numbers_of_rows(whole, labelled_of(whole), sampled, prediction, overlap)
    else:
        numbers = _as_frame_numbers(sampled, prediction.numbers, prediction, notices)
    if len(numbers):
        sampled = sampled.ending_at(sampled.clock.sample(numbers.max(keepdims=True), fps)[0] / fps)
    video = labelled_of(whole if whole.is_frame_by_frame else sampled)
    labelled = video.numbers
    if not (every_frame and np.isin(labelled, numbers).all()):
        video = labelled_of(sampled)
    if not len(video.numbers):
        raise InputError(f"{video.label_file}: has no label on a sample, at {fps} a second")
    extra = np.setdiff1d(numbers[numbers >= 0], video.numbers)
    between_samples = np.intersect1d(extra, labelled)
    if len(between_samples) or (len(extra) and not is_ours):
        why = (
            "lie between the samples of data.label_fps" if len(between_samples) else "have no label"
        )
        notices.append(f"{video.id}: {len(extra)} predicted frames {why}: {some(extra)}")
    for notice in notices:
        log.warning("%s", notice)
    is_sample = (numbers >= 0) & np.isin(numbers, between_samples, invert=True)
    return video, replace(prediction, numbers=numbers, notices=notices).rows(is_sample)


def _as_frame_numbers(
    video: Video, numbers: Integers, prediction: Prediction, notices: list[str]
) -> Integers:
    """Renumber predictions that count samples where the labels count frames, or the reverse.

    That is certain if the file has times, or if only then do both end together.
    """
    fps, clock = video.label_fps or 1, video.clock
    if prediction.seconds is not None and not video.numbering:
        # Rows between two samples get numbers of their own, which no label has.
        samples = samples_at(prediction.seconds, fps)
        is_sample = np.abs(samples - prediction.seconds * fps) < 1e-3
        return np.where(is_sample, samples, -1 - np.arange(len(samples)))
    if len(numbers) < 2 or not len(video.numbers):
        return numbers
    step, last = np.median(np.diff(numbers)), clock.sample(video.numbers[-1:], fps)[0]
    if clock.rate > 2 * fps and step == 1 and numbers[-1] < video.numbers[-1]:
        samples, counted = numbers - min(int(numbers[0]), 1), "samples"
    elif clock.rate == fps and step > 1 and not video.is_frame_by_frame:
        samples, counted = np.arange(len(numbers)), "frames"
        if numbers[0] > 1 or np.ptp(np.diff(numbers)) > 1:
            return numbers
    else:
        return numbers
    # Otherwise they could as well be the first few frames, or a few of all.
    if abs(samples[-1] - last) > max(2 * fps, last / 50) or len(numbers) < last / 2:
        return numbers
    if abs(numbers[-1] - video.numbers[-1]) <= step:
        return numbers
    notices.append(
        f"{prediction.path.name}: its numbers are taken to count {counted}, one row for each "
        f"sample at {fps} a second"
    )
    return clock.number(samples, fps)


def _within_factor_of_two(count: int, expected: int) -> bool:
    return expected / 2 <= count <= 2 * expected


def _numbers_of_rows(
    whole: Video, labelled: Video, sampled: Video, prediction: Prediction, overlap: bool
) -> Integers:
    """Number a bare array's rows: one for each labelled frame, or one for each sample."""
    count, fps = len(prediction), sampled.label_fps or 1
    samples = int(sampled.clock.sample(whole.numbers[-1:] + 1, fps).max(initial=0))
    for numbers in (labelled.numbers, whole.numbers, sampled.numbers):
        if count == len(numbers):
            return numbers
    from_start = sampled.clock.number(np.arange(count), fps)
    # The last label may last for several samples, or to the end of a recording that is not here.
    end = max(track.ends.max(initial=0) for track in whole.tracks.values())
    most_samples = max(samples, end * fps)
    if samples <= count <= most_samples:
        return from_start
    noun = "seconds" if fps == 1 else "samples"
    mismatch = (
        f"{prediction.path}: has {count:,} rows, but {whole.id} has {len(sampled.numbers):,} "
        f"labelled {noun}"
    )
    if len(whole.numbers) != len(sampled.numbers):
        mismatch += f" and {len(whole.numbers):,} labelled frames"
    if len(sampled.numbers) != samples:
        raise InputError(
            f"{mismatch}, with gaps, so the rows cannot be placed; save their frame numbers as "
            "`frames` in a .npz file"
        )
    labels_every_frame = (np.diff(whole.numbers) == 1).all()
    if _within_factor_of_two(count, samples):
        numbers = from_start
    elif labels_every_frame and _within_factor_of_two(count, len(whole.numbers)):
        numbers = whole.numbers[0] + np.arange(count)
    else:
        raise InputError(f"{mismatch}; for another rate, give it in --set data.label_fps=RATE")
    if not overlap:
        raise InputError(f"{mismatch}; if both start together, {OFFER_OVERLAP}")
    return numbers
