"""What a study of durations depends on: the error of each phase's length, start and end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spirit.data.records import Integers
from spirit.evaluation.metrics import Flags, Floats, mean, median
from spirit.evaluation.pairs import Pair
from spirit.evaluation.tasks.phases.segments import follows_gap, segments_of


@dataclass(frozen=True)
class Timing:
    """Errors by video and phase, over the labelled frames. NaN where a video lacks the phase.

    Attributes:
        durations: [videos, C]: the true seconds in the phase, in all its segments.
        relative: [videos, C]: (predicted - true) / true time in the phase.
        boundaries: [videos, C, 2]: how many seconds the start and the end of its longest segment
            are from those of the predicted segment that overlaps it most, or else is nearest. Also
            NaN for a phase that is never predicted, and at a video's own start and end.
    """

    durations: Floats
    relative: Floats
    boundaries: Floats

    @classmethod
    def of(cls, pairs: Sequence[Pair], classes: int) -> Timing:
        durations, relative = np.full((2, len(pairs), classes), np.nan)
        boundaries = np.full((len(pairs), classes, 2), np.nan)
        for k, pair in enumerate(pairs):
            truth, predicted = pair.video.ids("phase"), np.asarray(pair.phases)
            gaps = follows_gap(pair.video)
            starts = pair.video.numbers / float(pair.video.clock.rate)
            steps = np.diff(starts)[~gaps[1:]]
            step = steps.mean() if len(steps) else 1 / (pair.video.label_fps or 1)
            # A frame lasts until the next one, unless unlabelled time lies between them.
            ends = np.where(np.append(gaps[1:], True), starts + step, np.roll(starts, -1))
            # A change that is predicted too early or late is so even if a gap lies at the change.
            breaks = gaps & (truth == np.roll(truth, 1))
            true_segments = _by_phase(truth, breaks, starts, ends)
            predicted_segments = _by_phase(predicted, breaks, starts, ends)
            for phase, segments in true_segments.items():
                frames = (truth == phase).sum()
                durations[k, phase] = frames * step
                relative[k, phase] = (predicted == phase).sum() / frames - 1
                if phase in predicted_segments:
                    longest = segments[np.diff(segments).argmax()]
                    errors = np.abs(_best_match(longest, predicted_segments[phase]) - longest)
                    is_video_edge = longest == [starts[0], ends[-1]]
                    boundaries[k, phase] = np.where(is_video_edge, np.nan, errors)
        return cls(durations, relative, boundaries)

    @property
    def seconds_off(self) -> Floats:
        """[videos, C]: the size of each duration's error."""
        return np.abs(self.relative) * self.durations

    def of_videos(self, rows: list[int] | slice) -> dict[str, float]:
        """Return the medians over these videos' phases."""
        return {
            "duration_error": median(np.abs(self.relative[rows])),
            "duration_error_seconds": median(self.seconds_off[rows]),
            "boundary_error": median(self.boundaries[rows]),
        }

    def of_phase(self, phase: int) -> dict[str, Any]:
        relative = self.relative[:, phase]
        return {
            "duration_seconds": median(self.durations[:, phase]),
            "duration_error": median(np.abs(relative)),
            "duration_error_seconds": median(self.seconds_off[:, phase]),
            "mean_duration_error": mean(np.abs(relative)),
            "duration_bias": mean(relative),
            "start_error": median(self.boundaries[:, phase, 0]),
            "end_error": median(self.boundaries[:, phase, 1]),
            "videos": int((~np.isnan(relative)).sum()),
            "missed": int((relative == -1).sum()),
        }


def _by_phase(ids: Integers, breaks: Flags, starts: Floats, ends: Floats) -> dict[int, Floats]:
    """Return each phase's segments [S, 2] in seconds, from each frame's start and end."""
    segments = segments_of(ids, breaks)
    seconds = np.column_stack([starts[segments.starts], ends[segments.ends - 1]])
    return {phase: seconds[segments.phases == phase] for phase in set(segments.phases.tolist())}


def _best_match(segment: Floats, candidates: Floats) -> Floats:
    """Return the candidate that overlaps a segment most. A negative overlap is a distance."""
    shared = np.minimum(candidates[:, 1], segment[1]) - np.maximum(candidates[:, 0], segment[0])
    return candidates[shared.argmax()]
