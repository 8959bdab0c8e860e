"""One recording's predictions, and how long each of them lasts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.clock import Seconds, samples_at
from spirit.data.labels.run_lengths import runs
from spirit.data.records import UNLABELLED, Video
from spirit.evaluation.predictions.about import About

MAX_GAP_SECONDS = 30


@dataclass(frozen=True)
class Scores:
    """A row of scores for each predicted frame.

    Attributes:
        numbers: int64 [N], ascending: the frames' numbers.
        seconds: [N]: their times; int64 at one prediction a second, and otherwise float64.
        values: [N, C], from 0 to 1. A frame that belongs to no phase has all zeros.
        label_fps: Predictions per second.
        unfamiliarity: How far its frames are from the training videos', where 1 is as far as a
            new operation's usually are. It is 0 if the model does not measure that.
        further: The `values` of a model's further tracks, by track.
        about: Each track's classes and more, which `spirit.score` reads. The first track is first.
    """

    numbers: NDArray[np.int64]
    seconds: Seconds
    values: NDArray[np.floating]
    label_fps: int = 1
    unfamiliarity: float = 0
    further: dict[str, NDArray[np.floating]] = field(default_factory=dict)
    about: Mapping[str, About] = field(default_factory=dict, repr=False)

    def of(self, track: str) -> Scores:
        """Return the scores of a further track."""
        about = {name: own for name, own in self.about.items() if name == track}
        return Scores(self.numbers, self.seconds, self.further[track], self.label_fps, about=about)

    @property
    def samples(self) -> NDArray[np.int64]:
        """[N]: their times, counted at `label_fps`."""
        return samples_at(self.seconds, self.label_fps)


@dataclass(frozen=True)
class Prediction:
    """What anyone's file says of one video.

    Attributes:
        numbers: [N], ascending: the frames' numbers, unless the file is a bare array.
        scores: [N, C]. Phase predictions may have none.
        phases: [N]: the predicted phase's id.
        seconds: [N]: their times, if the file has those too.
        other_outputs: A model's other scores [N, ...] by name: those of its own heads for a
            triplet's parts, `clip` from below its sequence model, and `live` from the past alone.
        notices: What had to be assumed to number its rows.
    """

    path: Path
    numbers: NDArray[np.int64] | None
    scores: NDArray[np.floating] | None
    phases: NDArray[np.int64] | None = None
    seconds: Seconds | None = None
    other_outputs: Mapping[str, NDArray[np.floating]] = field(default_factory=dict)
    notices: Sequence[str] = ()

    def __len__(self) -> int:
        return len(np.asarray(self.phases if self.scores is None else self.scores))

    def rows(self, keep: NDArray[np.bool_]) -> Prediction:
        """Keep the rows that are marked."""
        columns: dict[str, Any] = {
            name: values[keep]
            for name in ("numbers", "scores", "phases", "seconds")
            if (values := getattr(self, name)) is not None
        }
        others = {name: values[keep] for name, values in self.other_outputs.items()}
        return replace(self, **columns, other_outputs=others)


@dataclass(frozen=True)
class PredictionSource:
    """An open file or folder of predictions.

    Attributes:
        videos: The names of the videos that it holds.
        read: Returns one video's prediction. A fault in a video that is not read does no harm.
    """

    videos: list[str]
    read: Callable[[str], Prediction]


def best_classes(values: NDArray[np.floating]) -> NDArray[np.int64]:
    """Return each row's best class, or `UNLABELLED` where all its scores are 0."""
    return np.where(values.any(axis=1), values.argmax(axis=1), UNLABELLED)


def format_rows(values: NDArray[np.floating]) -> list[str]:
    """Join each row by commas. Nine digits keep every float32 apart, and so keep every rank."""
    template = ",".join(["%.9g"] * values.shape[1])
    return [template % tuple(row.tolist()) for row in values]


def durations(samples: NDArray[np.int64], fps: int = 1) -> NDArray[np.int64]:
    """Return for how many samples at `fps` each lasts: until the next, up to `MAX_GAP_SECONDS`.

    The last sample, and one before a longer gap, lasts as long as samples usually do.
    """
    gaps, most = np.maximum(np.diff(samples), 1), MAX_GAP_SECONDS * fps
    usual = min(int(np.quantile(gaps, 0.5, method="lower")), most) if len(gaps) else 1
    return np.append(np.where(gaps > most, usual, gaps), usual)


def label_lengths(video: Video) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """Return the sample of each labelled frame, for how many it lasts, and their rate."""
    fps = video.label_fps or 1
    samples = video.clock.sample(video.numbers, fps)
    # Intervals label every sample that they cover, so their gaps are meant.
    lengths = durations(samples, fps) if video.is_frame_by_frame else np.ones_like(samples)
    return samples, lengths, fps


def spans(
    starts: NDArray[np.int64], ends: NDArray[np.int64], active: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    """Return [first, stop) rows of each run of active samples with no time between them."""
    firsts, stops = runs(active, breaks=starts > np.roll(ends, 1))
    return list(zip(firsts[active[firsts]].tolist(), stops[active[firsts]].tolist(), strict=True))
