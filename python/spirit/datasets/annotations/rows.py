"""The one form that every kind of label file is parsed into."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

from spirit.datasets.records import MAX_SECONDS

Time = Fraction | int


class Row(NamedTuple):
    """Labels for a video from `start` up to but not including `end`.

    Attributes:
        place: Where it stands in its file, such as "row 3".
        end: None in a table of points.
        labels: Its cells, by column.
        fault: Why it cannot be used, which matters only if one of its columns is read.
        source: In a review, whether it is the model's, or was corrected. See `reviews`.
    """

    place: str
    video: str
    start: Time
    end: Time | None
    labels: dict[str, str]
    annotator: str = ""
    fault: str = ""
    source: str = ""


@dataclass
class LabelTable:
    """The labels of one file, or of one sheet in it.

    Attributes:
        unit: What times count: seconds, a video's frames from 0, or the numbers of image files.
        points: For rows without an end: whether each `starts` a label that lasts until the next,
            or they are regular `samples`, or `either`.
        noun: The tool's word for a column.
        default: The column that holds phases if none is named for them.
        columns: All columns, if some may be empty; by default those of the rows.
        needs_labels: A row without a label is a slip.
    """

    path: Path
    rows: list[Row]
    unit: Literal["seconds", "frames", "images"] = "seconds"
    points: Literal["starts", "samples", "either"] | None = None
    noun: str = "column"
    default: str | None = None
    columns: list[str] = field(default_factory=list)
    needs_labels: bool = False
    sheet: str = ""

    def __post_init__(self) -> None:
        self.columns = self.columns or list(dict.fromkeys(c for r in self.rows for c in r.labels))

    @property
    def is_review(self) -> bool:
        return bool(self.rows and self.rows[0].source)


def empty_column(name: str, video: str, annotator: str) -> Row:
    """Stand for a tier without annotations, which says that its events never occur."""
    return Row(repr(name), video, 0, 1, {name: ""}, annotator)


def joined(rows: Iterable[Row]) -> list[Row]:
    """Join rows of the same time and other columns, so that three tiers can make a triplet."""
    result = []
    latest: dict[tuple, dict[str, str]] = {}
    for row in rows:
        key = (row.video, row.annotator, row.start, row.end)
        if row.fault:
            result.append(row)
        elif key in latest and not latest[key].keys() & row.labels.keys():
            latest[key].update(row.labels)
        else:
            latest[key] = dict(row.labels)
            result.append(row._replace(labels=latest[key]))
    return result


def decimal(value: object) -> Fraction:
    """Read a number that a program wrote, to the microsecond. Raises `ValueError` for others."""
    number = float(str(value))
    if not abs(number) <= 1000 * MAX_SECONDS:
        raise ValueError(f"{value!r:.40} is no time within the limit of 100 hours")
    return Fraction(round(number * 10**6), 10**6)
