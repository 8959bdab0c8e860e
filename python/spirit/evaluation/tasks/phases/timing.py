"""What a study of durations depends on: the error of each phase's length, start and end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spirit.data.course import stretches_of
from spirit.evaluation.metrics import Floats, mean
from spirit.evaluation.pairs import Pair


def _median(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


@dataclass(frozen=True)
class Timing:
    """Errors by video and phase, over the labelled frames. NaN where a video lacks the phase.

    Attributes:
        relative: [videos, C]: (predicted - true) / true time in the phase, in all its stretches.
        boundaries: [videos, C, 2]: how many seconds the start and the end of its longest stretch
            are from those of the predicted stretch that overlaps it most, or else is nearest. Also
            NaN for a phase that is never predicted, and at a video's own start and end.
    """

    relative: Floats
    boundaries: Floats

    @classmethod
    def of(cls, pairs: Sequence[Pair], classes: int) -> Timing:
        relative = np.full((len(pairs), classes), np.nan)
        boundaries = np.full((len(pairs), classes, 2), np.nan)
        for k, pair in enumerate(pairs):
            truth, predicted = pair.video.ids("phase"), np.asarray(pair.phases)
            times = pair.video.numbers / float(pair.video.clock.rate)
            times = np.append(times, times[-1] + (np.diff(times).min() if len(times) > 1 else 1))
            true, said = _by_phase(truth, times), _by_phase(predicted, times)
            for phase, stretches in true.items():
                relative[k, phase] = (predicted == phase).sum() / (truth == phase).sum() - 1
                if phase in said:
                    longest, found = stretches[np.diff(stretches).argmax()], said[phase]
                    shared = np.minimum(found[:, 1], longest[1]) - np.maximum(
                        found[:, 0], longest[0]
                    )
                    errors = np.abs(found[shared.argmax()] - longest)
                    boundaries[k, phase] = np.where(longest == times[[0, -1]], np.nan, errors)
        return cls(relative, boundaries)

    def of_videos(self, rows: list[int] | slice) -> dict[str, float]:
        """The medians over these videos' phases."""
        return {
            "duration_error": _median(np.abs(self.relative[rows])),
            "boundary_error": _median(self.boundaries[rows]),
        }

    def of_phase(self, phase: int) -> dict[str, Any]:
        relative = self.relative[:, phase]
        return {
            "duration_error": _median(np.abs(relative)),
            "mean_duration_error": mean(np.abs(relative)),
            "duration_bias": mean(relative),
            "start_error": _median(self.boundaries[:, phase, 0]),
            "end_error": _median(self.boundaries[:, phase, 1]),
            "videos": int((~np.isnan(relative)).sum()),
            "missed": int((relative == -1).sum()),
        }


def _by_phase(ids: Any, times: Floats) -> dict[int, Floats]:
    """Return each phase's stretches [N, 2], in seconds."""
    phases, starts, ends = stretches_of(ids)
    stretches = np.column_stack([times[starts], times[ends]])
    return {phase: stretches[phases == phase] for phase in np.unique(phases).tolist()}
