"""What a parser gives: a file's intervals, column by column, and what the file says about them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Literal

from spirit.data.labels.tracks import UNLABELLED, Interval, Maker, Stamp
from spirit.data.records import MAX_SECONDS

Time = Fraction | float
# The end of a mark: a label at one time, whose end follows from the other marks.
NO_END = math.inf
Edge = Literal["start", "stop", "point"]
# The tracks that have one label at a time.
EXCLUSIVE = ("phase", "step")


@dataclass
class LabelFile:
    """The intervals of one file, or of one sheet in it, in the file's own unit and words.

    Attributes:
        unit: What times count: seconds, a video's frames, or the numbers of image files.
        unit_is_guessed: Nothing says that its times are seconds, or minutes and seconds.
        first_frame: The number of a video's first frame, if the kind of file fixes it.
        rates: The rate at which each video's frames are counted, if the file says so.
        marks: What labels without an end are, if the kind of file says so.
        step: How long such a label lasts if it stands for its own frame alone.
        shown: The frames of each video that its annotator was shown, if the file says so.
        noun: The tool's word for a column, such as "tier".
        default: The column that may hold phases if none is named for them.
        columns: Every column, in order, with those that are empty.
        needs_labels: An interval without a label is a slip.
        is_review: It revises other labels, in the stretches that a person checked.
        names_tracks: Its columns are tracks, as in what `spirit data labels` prints.
        tiers: For each video and annotator, the intervals of each column.
        stamps: For each video and annotator, what the review page recorded.
        edges: The marks, by place, of which the file says that they start or stop a label.
        faults: Why the intervals at a place cannot be used, in case their column is read.
    """

    path: Path
    sheet: str = ""
    unit: Literal["seconds", "frames", "images"] = "seconds"
    unit_is_guessed: bool = False
    first_frame: int | None = None
    rates: dict[str, Fraction] = field(default_factory=dict)
    marks: Literal["starts", "samples"] | None = None
    step: int = 1
    shown: dict[str, tuple[int, int]] = field(default_factory=dict)
    noun: str = "column"
    default: str | None = None
    columns: dict[str, None] = field(default_factory=dict)
    needs_labels: bool = False
    is_review: bool = False
    names_tracks: bool = False
    tiers: dict[tuple[str, str], dict[str, list[Interval]]] = field(default_factory=dict)
    stamps: dict[tuple[str, str], Stamp] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    def add(
        self,
        place: str,
        video: str,
        start: Time,
        end: Time,
        labels: Mapping[str, str],
        annotator: str = "",
        maker: Maker = "person",
    ) -> None:
        """Add an interval to each column in `labels`. `place` is where it stands in the file."""
        tiers = self.tiers.setdefault((video, annotator), {})
        start, end = float(start), float(end)
        for column, name in labels.items():
            self.columns.setdefault(column)
            interval = Interval(start, end, UNLABELLED, maker, name, place)
            tiers.setdefault(column, []).append(interval)

    def intervals(self, column: str | None = None) -> Iterator[Interval]:
        """Yield the intervals of one column, or of all, whatever their video."""
        for tiers in self.tiers.values():
            for name in tiers if column is None else [column]:
                yield from tiers.get(name, ())

    @property
    def videos(self) -> list[str]:
        return list(dict.fromkeys(video for video, _ in self.tiers))

    @cached_property
    def first_start(self) -> float:
        return min((interval.start for interval in self.intervals()), default=0)

    @property
    def is_ours(self) -> bool:
        """Whether we fixed its headers, so that the user's names of columns do not apply."""
        return self.is_review or self.names_tracks


def decimal(value: object, limit: float = 1000 * MAX_SECONDS) -> Fraction:
    """Read a number that a program wrote, to the microsecond. Raises `ValueError` for others."""
    number = float(str(value))
    if not abs(number) <= limit:
        raise ValueError(f"{value!r:.40} is no time within the limit of 100 hours")
    return Fraction(round(number * 10**6), 10**6)
