"""Predictions for spreadsheets: scores under class names, and segments with their times."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spirit.files import replacing, write_text
from spirit.predictions.scores import Scores, durations, format_rows, spans

# Without it, Excel takes UTF-8 for the local code page.
BOM = "\ufeff"
# Text that only looks escaped is escaped too, so that dropping one apostrophe gives it back.
_FORMULA = re.compile(r"['\s]*[=+@-]")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Format rows so that a spreadsheet takes no text in them for a formula."""

    def cell(value: object) -> object:
        risky = isinstance(value, str) and _FORMULA.match(value)
        return f"'{value}" if risky else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row) for row in rows)
    return text.getvalue()


def write_scores(path: Path, videos: Mapping[str, Scores], names: Sequence[str]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(BOM + csv_text([["video", "frame", "second", *names]]))
        for video, scores in videos.items():
            rows = zip(scores.numbers, scores.seconds, format_rows(scores.values), strict=True)
            name = csv_text([[video]]).removesuffix("\n")
            file.writelines(f"{name},{number},{second},{row}\n" for number, second, row in rows)


@dataclass(frozen=True, order=True)
class Segment:
    """The seconds [start, end) in which a class is predicted, and its mean score there."""

    start: int
    end: int
    id: int
    score: float


def segments(scores: Scores, threshold: float | None) -> list[Segment]:
    """Find where each class reaches `threshold` or, without one, is the best."""
    found = []
    best = scores.values.argmax(axis=1)
    lengths = durations(scores.seconds)
    starts, ends = scores.seconds, scores.seconds + lengths
    for id, column in enumerate(scores.values.T):
        active = best == id if threshold is None else column >= threshold
        for first, stop in spans(starts, ends, active):
            score = np.average(column[first:stop], weights=lengths[first:stop])
            found.append(Segment(int(starts[first]), int(ends[stop - 1]), id, float(score)))
    return sorted(found)


def write_segments(
    path: Path,
    videos: Mapping[str, Scores],
    columns: Sequence[str],
    names: Sequence[Sequence[str]],
    threshold: float | None,
) -> None:
    """Write a table that the `table` format reads back. Each class has a name per column."""
    rows = [
        [video, s.start, s.end, s.end - s.start, *names[s.id], round(s.score, 4)]
        for video, scores in videos.items()
        for s in segments(scores, threshold)
    ]
    header = ["video", "start", "end", "duration", *columns, "score"]
    write_text(path, BOM + csv_text([header, *rows]))
