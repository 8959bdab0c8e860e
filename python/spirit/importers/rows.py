"""The one form that every kind of label file is parsed into."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

from spirit.data.records import MAX_SECONDS

Time = Fraction | int | float
# Who made a row: a model; a person; or a person who has checked it in a review.
Maker = Literal["model", "person", "reviewer"]


class Row(NamedTuple):
    """Labels for a video from `start` up to but not including `end`.

    Attributes:
        place: Where it stands in its file, such as "row 3".
        end: None for a mark, whose end follows from the other marks.
        labels: Its cells, by column.
        fault: Why it cannot be used, which matters only if one of its columns is read.
    """

    place: str
    video: str
    start: Time
    end: Time | None
    labels: dict[str, str]
    annotator: str = ""
    fault: str = ""
    maker: Maker = "person"


@dataclass
class LabelTable:
    """The labels of one file, or of one sheet in it.

    Attributes:
        unit: What times count: seconds, a video's frames, or the numbers of image files.
        first_frame: The number of a video's first frame, if the kind of file fixes it.
        marks: What rows without an end are, if the kind of file says so.
        step: How long such a row lasts if it stands for its own frame alone.
        shown: The frames of each video that its annotator was shown, if the file says so.
        noun: The tool's word for a column.
        default: The column that holds phases if none is named for them.
        columns: All columns, if some may be empty; by default those of the rows.
        needs_labels: A row without a label is a slip.
        is_review: It revises other labels, in the stretches that a person checked.
        names_tracks: Its columns are tracks, as in what `spirit data labels` prints.
    """

    path: Path
    rows: list[Row]
    unit: Literal["seconds", "frames", "images"] = "seconds"
    first_frame: int | None = None
    marks: Literal["starts", "samples"] | None = None
    step: int = 1
    shown: dict[str, tuple[int, int]] = field(default_factory=dict)
    noun: str = "column"
    default: str | None = None
    columns: list[str] = field(default_factory=list)
    needs_labels: bool = False
    is_review: bool = False
    names_tracks: bool = False
    sheet: str = ""

    def __post_init__(self) -> None:
        self.columns = self.columns or list(dict.fromkeys(c for r in self.rows for c in r.labels))

    @property
    def is_ours(self) -> bool:
        """Whether we fixed its headers, so that the user's names of columns do not apply."""
        return self.is_review or self.names_tracks


def joined(rows: Iterable[Row]) -> list[Row]:
    """Join rows of the same time and other columns, so that three tiers can make a triplet."""
    result = []
    latest: dict[tuple, dict[str, str]] = {}
    for row in rows:
        key = (row.video, row.annotator, row.maker, row.start, row.end)
        if row.fault:
            result.append(row)
        elif key in latest and not latest[key].keys() & row.labels.keys():
            latest[key].update(row.labels)
        else:
            latest[key] = dict(row.labels)
            result.append(row._replace(labels=latest[key]))
    return result


def decimal(value: object, limit: float = 1000 * MAX_SECONDS) -> Fraction:
    """Read a number that a program wrote, to the microsecond. Raises `ValueError` for others."""
    number = float(str(value))
    if not abs(number) <= limit:
        raise ValueError(f"{value!r:.40} is no time within the limit of 100 hours")
    return Fraction(round(number * 10**6), 10**6)
