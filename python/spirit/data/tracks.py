"""One kind of label in one recording: its intervals, what was looked at, and who made them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spirit.data.clock import Clock, Integers, Seconds
from spirit.data.stretches import Stretch, united, without

UNLABELLED = -1
# A sample shows the frame that is due up to 0.5 ms after it, and takes that frame's label. The
# last digit settles ties as the loader's exact arithmetic does.
SLACK = 0.0005001
Flags = NDArray[np.bool_]


class Interval(NamedTuple):
    """A class from `start` up to but not including `end`, in seconds.

    Attributes:
        end: `math.inf` stands for the recording's end.
        id: The class, or `UNLABELLED` for time that was looked at, whatever it shows.
        by_model: A model made it, and no person has checked it. It is then no label.
    """

    start: float
    end: float
    id: int
    by_model: bool = False


@dataclass(frozen=True, eq=False)
class Track:
    """A column for each field of its intervals, by start. Outside a person's, nothing is known.

    Attributes:
        frames: If it was labelled frame by frame, their numbers. Only those are learnt and scored.
        width: If it came as rows of flags, how many each had.
    """

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    ids: Integers
    by_model: Flags
    frames: Integers | None = None
    width: int | None = None

    @classmethod
    def of(cls, intervals: Iterable[tuple[Any, ...]]) -> Track:
        """Take `Interval`s, or tuples of (start, end, id), in any order."""
        rows = np.array(sorted(Interval(*row) for row in intervals), np.float64).reshape(-1, 4)
        starts, ends, ids, by_model = rows[rows[:, 0] < rows[:, 1]].T
        return cls(starts.copy(), ends.copy(), ids.astype(np.int64), by_model.astype(bool))

    @classmethod
    def of_frames(cls, numbers: Integers, rows: NDArray[Any], clock: Clock) -> Track:
        """Take a class id [N] or flags [N, C] for each of some frames. -1 is unlabelled."""
        gaps = np.diff(numbers)
        # Labels on every n-th frame last until the next, if that is within a second.
        step = int(gaps.min()) if len(gaps) and gaps.min() <= math.ceil(clock.rate) else 1
        starts, ends = clock.start(numbers), clock.start(numbers + step)
        follows = np.append(False, gaps == step)
        if rows.ndim == 1:
            first, last = _runs(rows != UNLABELLED, follows & (rows == np.roll(rows, 1)))
            ids = rows[first]
        else:
            # The column of what was looked at goes first, and so gets the id -1.
            columns = np.vstack([rows[:, 0] != UNLABELLED, (rows > 0).T])
            first, last = _runs(columns.ravel(), np.tile(follows[: len(rows)], len(columns)))
            ids, first, last = first // len(rows) - 1, first % len(rows), last % len(rows)
        order = np.argsort(first, kind="stable")
        width = rows.shape[1] if rows.ndim > 1 else None
        by_model = np.zeros(len(ids), bool)
        return cls(starts[first][order], ends[last][order], ids[order], by_model, numbers, width)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> Track:
        """The intervals that a person made."""
        return self.where(~self.by_model) if self.by_model.any() else self

    @property
    def last_second(self) -> float:
        """The latest time that it states. An open end states none."""
        return float(max(self.starts.max(initial=0), self.ends[self.ends < np.inf].max(initial=0)))

    def intervals(self) -> list[Interval]:
        columns = (self.starts, self.ends, self.ids, self.by_model)
        return list(map(Interval, *(column.tolist() for column in columns)))

    def where(self, keep: Flags) -> Track:
        columns = ("starts", "ends", "ids", "by_model")
        return replace(self, **{name: getattr(self, name)[keep] for name in columns})

    def until(self, end: float) -> Track:
        """Cut it off at `end`, which closes its open ends."""
        kept = self.where(self.starts < end)
        return replace(kept, ends=np.minimum(kept.ends, end))

    def renumbered(self, ids: Integers) -> Track:
        """Give class k the id `ids[k]`."""
        return replace(self, ids=np.append(ids, UNLABELLED)[self.ids])

    def looked_at(self, seconds: Seconds) -> Flags:
        """Return [N]: whether a person looked at each of these ascending times."""
        first, stop = self.labels._rows(seconds)
        opened, closed = (np.bincount(rows, minlength=len(seconds) + 1) for rows in (first, stop))
        return np.cumsum(opened - closed)[:-1] > 0

    def ids_at(self, seconds: Seconds) -> Integers:
        """Return [N]: the class at each time, for a track that has one at a time."""
        ids = np.full(len(seconds), UNLABELLED)
        for id, rows in self._labelled_rows(seconds):
            ids[rows] = id
        return ids

    def flags_at(self, seconds: Seconds, classes: int) -> Flags:
        """Return [N, classes]: which classes show at each time."""
        flags = np.zeros((len(seconds), classes), bool)
        for id, rows in self._labelled_rows(seconds):
            flags[rows, id] = True
        return flags

    def unsampled(self, fps: int) -> Flags:
        """Mark the labels that lie between two samples at `fps`, so that no sample shows them."""
        first, stop = (np.ceil((times - SLACK) * fps) for times in (self.starts, self.ends))
        return (first == stop) & (self.ids != UNLABELLED) & ~self.by_model

    def merged(self) -> list[Interval]:
        """Return a person's labels with no two of a class touching, and the time that has none."""
        track = self.labels
        shown = track.ids != UNLABELLED
        found = [
            Interval(start, end, id)
            for id in np.unique(track.ids[shown]).tolist()
            for start, end in track.where(track.ids == id).stretches()
        ]
        empty = without(track.stretches(), track.where(shown).stretches())
        return sorted([*found, *(Interval(start, end, UNLABELLED) for start, end in empty)])

    def stretches(self) -> list[Stretch]:
        """Return the time that any of its intervals covers."""
        return united(zip(self.starts.tolist(), self.ends.tolist(), strict=True))

    def _rows(self, seconds: Seconds) -> tuple[Integers, Integers]:
        shown = seconds + SLACK
        return np.searchsorted(shown, self.starts), np.searchsorted(shown, self.ends)

    def _labelled_rows(self, seconds: Seconds) -> list[tuple[int, slice]]:
        track = self.where(~self.by_model & (self.ids != UNLABELLED))
        first, stop = track._rows(seconds)
        return list(zip(track.ids.tolist(), map(slice, first.tolist(), stop.tolist()), strict=True))


def _runs(active: Flags, follows: Flags) -> tuple[Integers, Integers]:
    """Return the first and last place of each run of active places that follow one another."""
    joined = (active & follows & np.roll(active, 1))[1:]
    return (
        np.flatnonzero(active & ~np.append(False, joined)),
        np.flatnonzero(active & ~np.append(joined, False)),
    )
