"""Truth and predictions, joined by frame number."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from spirit.datasets.records import Integers, Video
from spirit.errors import InputError, log, some
from spirit.evaluation.metrics import Floats
from spirit.predictions.scores import Prediction
from spirit.tasks import Task

_OFFER = "to score the frames that have both, and say so, give --overlap"


@dataclass(frozen=True)
class Pair:
    """One video's labelled frames, and a row of predictions for each.

    Attributes:
        scores: [N, C] for triplets or phases. Others' phase predictions may have none.
        phases: [N]: the predicted phase.
        heads: A model's other scores, by level. `clip` is those under its sequence model.
        labels_left_out: How many labelled frames had no prediction, and are not in `video`.
        predictions_left_out: How many predictions had no label.
    """

    video: Video
    scores: Floats | None
    phases: Integers | None = None
    heads: dict[str, Floats] = field(default_factory=dict)
    labels_left_out: int = 0
    predictions_left_out: int = 0

    @property
    def centre(self) -> str | None:
        return self.video.facts.get("centre") or self.video.facts.get("room")


def join(whole: Video, task: Task, prediction: Prediction, overlap: bool = False) -> Pair:
    """Give each labelled frame its prediction. With `overlap`, leave out those that have none.

    Labels at the source's rate are scored once a second, unless all of them were predicted.
    """
    path, video = prediction.path, task.labelled(whole)
    if not len(video.numbers):
        raise InputError(f"{video.label_file}: has no label to score {video.id} against")
    if prediction.numbers is None:
        numbers = _numbers_of_rows(whole, video, prediction, overlap)
    else:
        numbers = _as_frame_numbers(whole, prediction.numbers, prediction)
    if len(numbers):
        video = video.ending_at(int(video.clock.sample(numbers[-1:])[0]))
    labelled = video.numbers
    if not np.isin(labelled, numbers).all():
        video = video.per_second()
    if not len(video.numbers):
        raise InputError(f"{video.label_file}: has no label on a whole second")
    predicted = np.isin(video.numbers, numbers)
    missing = video.numbers[~predicted]
    # Fewer are a sign of another rate or another video, and not of a ragged end.
    enough = 2 * predicted.sum() >= len(predicted)
    if len(missing) and not (overlap and enough):
        cure = _OFFER if enough else "check its numbering, as --overlap needs at least half"
        raise InputError(
            f"{path}: {video.id} has no prediction for {len(missing):,} of its "
            f"{len(video.numbers):,} labelled frames: {some(missing)}; {cure}"
        )
    video = video.rows(predicted)
    if len(extra := np.setdiff1d(numbers, video.numbers)):
        between = np.isin(extra, labelled).any()
        why = "lie between the scored seconds" if between else "have no label"
        log.warning("%s: %d predicted frames %s: %s", video.id, len(extra), why, some(extra))
    rows = np.searchsorted(numbers, video.numbers)
    return Pair(
        video,
        None if prediction.scores is None else prediction.scores[rows],
        None if prediction.phases is None else prediction.phases[rows],
        labels_left_out=len(missing),
        predictions_left_out=int(np.isin(extra, labelled, invert=True).sum()),
    )


def _as_frame_numbers(video: Video, numbers: Integers, prediction: Prediction) -> Integers:
    """Renumber predictions that count the seconds of a video whose labels count its frames."""
    last_second = video.seconds[-1]
    if video.clock.rate <= 2 or len(numbers) < 2 or np.median(np.diff(numbers)) > 1:
        return numbers
    # Otherwise they could as well be the first few frames.
    if abs(numbers[-1] - last_second) > max(2, last_second / 50) or len(numbers) < last_second / 2:
        return numbers
    if numbers[-1] >= video.numbers[-1]:
        return numbers
    origin = min(int(numbers[0]), 1)
    log.warning(
        "%s: its numbers are taken as seconds from %d, while the labels count frames at %g fps",
        *(prediction.path, origin, video.clock.rate),
    )
    return video.clock.number(numbers - origin)


def _numbers_of_rows(
    whole: Video, labelled: Video, prediction: Prediction, overlap: bool
) -> Integers:
    """Number a bare array's rows: one for each labelled frame, or one for each second."""
    count = len(prediction)
    per_second = whole.per_second().numbers
    seconds = int(whole.clock.sample(whole.numbers[-1:] + 1)[0])
    for numbers in (labelled.numbers, whole.numbers, per_second):
        if count == len(numbers):
            return numbers
    from_start = whole.clock.number(np.arange(count))
    if count == seconds:
        return from_start
    mismatch = (
        f"{prediction.path}: has {count:,} rows, but {whole.id} has {len(per_second):,} labelled "
        "seconds"
    )
    if len(whole.numbers) != len(per_second):
        mismatch += f" and {len(whole.numbers):,} labelled frames"
    if len(per_second) != seconds:
        raise InputError(
            f"{mismatch}, with gaps, so the rows cannot be placed; save their frame numbers as "
            "`frames` in a .npz file"
        )
    if seconds / 2 <= count <= 2 * seconds:
        numbers = from_start
    elif (
        len(whole.numbers) / 2 <= count <= 2 * len(whole.numbers)
        and (np.diff(whole.numbers) == 1).all()
    ):
        numbers = whole.numbers[0] + np.arange(count)
    else:
        raise InputError(f"{mismatch}; for another rate, save `frames` too, in a .npz file")
    if not overlap:
        raise InputError(f"{mismatch}; if both start together, {_OFFER}")
    return numbers
