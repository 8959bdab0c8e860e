"""Truth and predictions, joined by frame number."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from spirit.data.records import Integers, Video
from spirit.errors import InputError, some
from spirit.evaluation.metrics import Floats
from spirit.evaluation.predictions.scores import Prediction, best_classes

OFFER_OVERLAP = "to score only the frames that have both a label and a prediction, give --overlap"


@dataclass(frozen=True)
class Pair:
    """One video's labelled frames, and a row of predictions for each.

    Attributes:
        scores: [N, C]. Others' phase predictions may have none.
        phases: [N]: the predicted class, or `UNLABELLED` for none.
        other_outputs: As in `Prediction`.
        labels_left_out: How many labelled frames had no prediction, and are not in `video`.
        predictions_left_out: How many predictions had no label.
    """

    video: Video
    scores: Floats | None
    phases: Integers | None = None
    other_outputs: Mapping[str, Floats] = field(default_factory=dict)
    labels_left_out: int = 0
    predictions_left_out: int = 0

    @property
    def centre(self) -> str | None:
        return self.video.facts.get("centre") or self.video.facts.get("room")

    def with_phases_from(self, track: str) -> Pair:
        """Let another track stand for the video's phases, which the phase metrics read."""
        tracks = {**self.video.tracks, "phase": self.video.tracks[track]}
        return replace(self, video=replace(self.video, tracks=tracks, chosen=self.video.numbers))

    def class_scores(self, count: int) -> Floats:
        """Return [N, count]: the scores or, without any, 1 for each predicted class."""
        if self.scores is not None:
            return self.scores
        return (np.asarray(self.phases)[:, None] == np.arange(count)).astype(float)


def join(video: Video, prediction: Prediction, overlap: bool = False) -> Pair:
    """Give each of a video's frames its prediction. With `overlap`, drop those that have none."""
    numbers = np.asarray(prediction.numbers)
    is_predicted = np.isin(video.numbers, numbers)
    missing = video.numbers[~is_predicted]
    # Fewer are a sign of another rate or another video, and not of a ragged end.
    has_half = 2 * is_predicted.sum() >= len(is_predicted)
    if len(missing) and not (overlap and has_half):
        cure = (
            OFFER_OVERLAP if has_half else "check its numbering, as --overlap needs at least half"
        )
        raise InputError(
            f"{prediction.path}: {video.id} has no prediction for {len(missing):,} of its "
            f"{len(video.numbers):,} labelled frames: {some(missing)}; {cure}"
        )
    scored = prediction.rows(np.isin(numbers, video.numbers))
    return Pair(
        video.rows(is_predicted),
        scored.scores,
        best_classes(np.asarray(scored.scores)) if scored.phases is None else scored.phases,
        scored.other_outputs,
        labels_left_out=len(missing),
        predictions_left_out=len(prediction) - len(scored),
    )
