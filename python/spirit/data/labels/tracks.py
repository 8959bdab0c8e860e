"""The one form of labels: a track of intervals, which knows what was looked at and by whom."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.clock import Clock, Integers, Seconds
from spirit.data.labels.run_lengths import runs
from spirit.data.labels.stretches import Stretch, gaps, united, within, without

UNLABELLED = -1
# A sample shows the frame that is due up to 0.5 ms after it, and takes that frame's label. The
# last digit settles ties as the loader's exact arithmetic does.
SLACK = 0.0005001
Flags = NDArray[np.bool_]
# A reviewer is a person who has confirmed or corrected an interval in a review.
Maker = Literal["person", "reviewer", "model"]


class Interval(NamedTuple):
    """A class from `start` up to but not including `end`, in seconds.

    An interval with neither an id nor a name is time that was looked at, whatever it shows.

    Attributes:
        end: `math.inf` leaves the end open. In a dataset, that is the recording's end.
        id: The class's place in the dataset's class list.
        maker: Who made it. A model's interval is no label.
        name: The class as a label file writes it, before there is a class list to give it an id.
        place: Where it stands in that file, such as "row 3", for messages.
    """

    start: float
    end: float
    id: int = UNLABELLED
    maker: Maker = "person"
    name: str = ""
    place: str = ""


class Stamp(NamedTuple):
    """What the review page records of a video's labels when it saves them.

    Attributes:
        page: "label", "review" or "settle". It is empty for any other file.
        draft: Is the same in all files that one page saved of one rater's work on the video.
        edited: When the labels were last changed, in seconds since 1970, or 0 if that is unknown.
        saved: When the file was saved, likewise.
        classes: The `name_key` of each class that was looked for, where classes may overlap.
            They are in the order of the page's keys.
        footage: How many seconds the recording on the page lasted, or 0 if that is unknown.
    """

    page: str = ""
    draft: str = ""
    edited: float = 0
    saved: float = 0
    classes: tuple[str, ...] = ()
    footage: float = 0


class Origin(NamedTuple):
    """Where a track was read from, which tells the tracks of two annotators apart.

    Attributes:
        sheet: The sheet's name, in a workbook that has several.
        is_review: The track revises other labels, in the stretches that a person checked.
    """

    path: Path = Path()
    sheet: str = ""
    annotator: str = ""
    is_review: bool = False
    stamp: Stamp = Stamp()


@dataclass(frozen=True, eq=False)
class Track:
    """One kind of label in one recording. Outside a person's intervals, nothing is known.

    Attributes:
        intervals: In the order of their starts.
        frames: If it was labelled frame by frame, their numbers. Only those are learnt and scored.
        width: If it came as rows of flags, how many each row had.
    """

    intervals: tuple[Interval, ...]
    origin: Origin = field(default_factory=Origin)
    frames: Integers | None = None
    width: int | None = None

    @classmethod
    def of(cls, intervals: Iterable[tuple[Any, ...]], origin: Origin | None = None) -> Track:
        """Make a track from intervals in any order.

        Args:
            intervals: Tuples of start, end and class id, or `Interval`s. The id -1 is time that was
                looked at and shows nothing.
            origin: The file and the annotator that they come from.
        """
        given = (Interval(float(start), float(end), *rest) for start, end, *rest in intervals)
        # An interval of no length labels nothing, but its name still belongs in the class list.
        useful = (interval for interval in given if interval.start < interval.end or interval.name)
        return cls(tuple(sorted(useful)), origin or Origin())

    @classmethod
    def of_frames(cls, numbers: Integers, rows: NDArray[Any], clock: Clock) -> Track:
        """Make a track from a class id [N] or flags [N, C] for each frame. -1 is unlabelled."""
        steps = np.diff(numbers)
        # Labels on every n-th frame last until the next, if that is within a second.
        step = int(steps.min()) if len(steps) and steps.min() <= math.ceil(clock.rate) else 1
        starts, ends = clock.start(numbers), clock.start(numbers + step)
        after_gap = np.append(True, steps != step)

        def stretches_of(flags: Flags) -> Iterable[Stretch]:
            first, stop = runs(flags, after_gap)
            is_true = flags[first]
            return zip(starts[first[is_true]], ends[stop[is_true] - 1], strict=True)

        if rows.ndim == 1:
            shown = {id: rows == id for id in np.unique(rows).tolist() if id != UNLABELLED}
        else:
            shown = {UNLABELLED: rows[:, 0] != UNLABELLED, **dict(enumerate(rows.T > 0))}
        track = cls.of((*times, id) for id, flags in shown.items() for times in stretches_of(flags))
        return replace(track, frames=numbers, width=rows.shape[1] if rows.ndim > 1 else None)

    def __len__(self) -> int:
        return len(self.intervals)

    @cached_property
    def starts(self) -> NDArray[np.float64]:
        return np.array([interval.start for interval in self.intervals], np.float64)

    @cached_property
    def ends(self) -> NDArray[np.float64]:
        return np.array([interval.end for interval in self.intervals], np.float64)

    @cached_property
    def ids(self) -> Integers:
        return np.array([interval.id for interval in self.intervals], np.int64)

    @cached_property
    def by_model(self) -> Flags:
        return np.array([interval.maker == "model" for interval in self.intervals], bool)

    @property
    def labels(self) -> Track:
        """The intervals that a person made."""
        return self.where(~self.by_model) if self.by_model.any() else self

    @property
    def last_second(self) -> float:
        """The latest time that it states. An open end states none."""
        return float(max(self.starts.max(initial=0), self.ends[self.ends < np.inf].max(initial=0)))

    def stretches(self) -> list[Stretch]:
        """Return the time that any of its intervals covers."""
        return united((interval.start, interval.end) for interval in self.intervals)

    def with_intervals(self, intervals: Iterable[Interval]) -> Track:
        """Return a track of the same origin and frames, with other intervals."""
        return replace(self, intervals=Track.of(intervals).intervals)

    def __add__(self, other: Track) -> Track:
        return self.with_intervals([*self.intervals, *other.intervals])

    def where(self, keep: Iterable[object]) -> Track:
        """Keep the intervals for which `keep` is true."""
        return replace(self, intervals=tuple(compress(self.intervals, keep)))

    def made_by(self, *makers: Maker) -> Track:
        return self.where(interval.maker in makers for interval in self.intervals)

    def inside(self, stretches: Sequence[Stretch]) -> Track:
        """Keep the pieces of its intervals that lie in these stretches."""
        return self.with_intervals(
            interval._replace(start=start, end=end)
            for interval in self.intervals
            for start, end in within(interval.start, interval.end, stretches)
        )

    def outside(self, stretches: Sequence[Stretch]) -> Track:
        return self.inside(gaps(stretches)) if stretches else self

    def until(self, end: float) -> Track:
        """Cut it off at `end`, which closes its open ends."""
        return self.inside([(-math.inf, end)])

    def renumbered(self, ids: Integers) -> Track:
        """Give class k the id `ids[k]`."""
        new_ids = np.append(ids, UNLABELLED)[self.ids].tolist()
        pairs = zip(self.intervals, new_ids, strict=True)
        return self.with_intervals(interval._replace(id=id) for interval, id in pairs)

    def as_labels(self) -> Track:
        """Take a model's intervals as a person's, so that they can be sampled."""
        return self.with_intervals(interval._replace(maker="person") for interval in self.intervals)

    def joined(self) -> Track:
        """Join the intervals of one class and one maker that touch or overlap."""
        joined: list[Interval] = []
        latest: dict[tuple[int, str, Maker], int] = {}
        for interval in self.intervals:
            kind = interval.id, interval.name, interval.maker
            k = latest.get(kind)
            if k is None or joined[k].end < interval.start:
                latest[kind] = len(joined)
                joined.append(interval)
            elif joined[k].end < interval.end:
                joined[k] = joined[k]._replace(end=interval.end)
        return self.with_intervals(joined)

    def merged(self) -> list[Interval]:
        """Return a person's labels with no two of a class touching, and the time that has none."""
        seen = self.labels.as_labels()
        shown = seen.where(seen.ids != UNLABELLED).joined()
        empty = without(seen.stretches(), shown.stretches())
        return list((shown + Track.of(empty)).intervals)

    def annotated(self, seconds: Seconds) -> Flags:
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

    def _rows(self, seconds: Seconds) -> tuple[Integers, Integers]:
        shown = seconds + SLACK
        return np.searchsorted(shown, self.starts), np.searchsorted(shown, self.ends)

    def _labelled_rows(self, seconds: Seconds) -> list[tuple[int, slice]]:
        is_label = ~self.by_model & (self.ids != UNLABELLED)
        first, stop = (rows[is_label].tolist() for rows in self._rows(seconds))
        return list(zip(self.ids[is_label].tolist(), map(slice, first, stop), strict=True))
