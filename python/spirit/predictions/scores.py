"""One recording's predictions, and how long each of them lasts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MAX_GAP_SECONDS = 30


@dataclass(frozen=True)
class Scores:
    """A row of scores for each predicted frame.

    Attributes:
        numbers: int64 [N], ascending: the frames' numbers.
        seconds: int64 [N]: their times.
        values: [N, C], from 0 to 1.
    """

    numbers: NDArray[np.int64]
    seconds: NDArray[np.int64]
    values: NDArray[np.floating]


@dataclass(frozen=True)
class Prediction:
    """What anyone's file says of one video.

    Attributes:
        numbers: [N], ascending: the frames' numbers, unless the file is a bare array.
        scores: [N, C]. Phase predictions may have none.
        phases: [N]: the predicted phase's id.
    """

    path: Path
    numbers: NDArray[np.int64] | None
    scores: NDArray[np.floating] | None
    phases: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(np.asarray(self.phases if self.scores is None else self.scores))


def format_rows(values: NDArray[np.floating]) -> list[str]:
    """Join each row by commas. Nine digits keep every float32 apart, and so keep every rank."""
    template = ",".join(["%.9g"] * values.shape[1])
    return [template % tuple(row.tolist()) for row in values]


def durations(seconds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the seconds that each sample lasts: until the next one, up to `MAX_GAP_SECONDS`.

    The last sample, and one before a longer gap, lasts as long as samples usually do.
    """
    gaps = np.maximum(np.diff(seconds), 1)
    usual = min(int(np.quantile(gaps, 0.5, method="lower")), MAX_GAP_SECONDS) if len(gaps) else 1
    return np.append(np.where(gaps > MAX_GAP_SECONDS, usual, gaps), usual)


def spans(
    starts: NDArray[np.int64], ends: NDArray[np.int64], active: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    """Return [first, stop) rows of each run of active samples with no time between them."""
    joined = active[1:] & active[:-1] & (ends[:-1] >= starts[1:])
    firsts = np.flatnonzero(active & ~np.append(False, joined))
    lasts = np.flatnonzero(active & ~np.append(joined, False))
    return list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))
