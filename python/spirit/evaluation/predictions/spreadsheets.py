"""Predictions for spreadsheets: scores under class names, and segments with their times."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spirit.evaluation.predictions.scores import Scores, best_classes, durations, format_rows, spans
from spirit.storage.files import replacing

# Without it, Excel takes UTF-8 for the local code page.
BOM = "\ufeff"
# Text that only looks escaped is escaped too, so that dropping one apostrophe gives it back.
_FORMULA = re.compile(r"['\s]*[=+@-]")


def csv_text(rows: Iterable[Iterable[object]], quote_all_text: bool = True) -> str:
    """Format rows so that a spreadsheet takes no text in them for a formula."""

    def cell(value: object) -> object:
        risky = isinstance(value, str) and _FORMULA.match(value)
        return f"'{value}" if risky else value

    text = io.StringIO()
    quoting: Any = csv.QUOTE_NONNUMERIC if quote_all_text else csv.QUOTE_MINIMAL
    writer = csv.writer(text, lineterminator="\n", quoting=quoting)
    writer.writerows(map(cell, row) for row in rows)
    return text.getvalue()


def unescaped(cell: str) -> str:
    """Undo what `csv_text` does to text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_written(seconds: float) -> float:
    """Round a time to the microsecond, and give a whole one without decimals."""
    rounded = round(float(seconds), 6)
    return int(rounded) if rounded.is_integer() else rounded


def write_rows(header: Sequence[str], path: Path, rows: Mapping[str, str]) -> None:
    """Write a table from the text of each video's rows."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(BOM + csv_text([header]))
        file.writelines(rows.values())


def read_rows(path: Path) -> dict[str, str]:
    """Return the text of each video's rows, in a file that `write_rows` wrote."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
    rows: dict[str, list[str]] = defaultdict(list)
    reader = csv.reader(lines)
    next(reader)
    start = reader.line_num
    for video, *_ in reader:
        rows[unescaped(video)] += lines[start : reader.line_num]
        start = reader.line_num
    return {video: "".join(own) for video, own in rows.items()}


def score_header(names: Sequence[str]) -> list[str]:
    return ["video", "frame", "second", *names]


def score_rows(video: str, scores: Scores) -> str:
    name = csv_text([[video]]).removesuffix("\n")
    seconds = map(as_written, scores.seconds)
    rows = zip(scores.numbers, seconds, format_rows(scores.values), strict=True)
    return "".join(f"{name},{number},{second},{row}\n" for number, second, row in rows)


@dataclass(frozen=True, order=True)
class Segment:
    """The seconds [start, end) in which a class is predicted, and its mean score there."""

    start: float
    end: float
    id: int
    score: float


def segments(scores: Scores, threshold: float | None) -> list[Segment]:
    """Find where each class reaches `threshold` or, without one, is the best."""
    found = []
    best = best_classes(scores.values)
    starts, fps = scores.samples, scores.label_fps
    lengths = durations(starts, fps)
    ends = starts + lengths
    for id, column in enumerate(scores.values.T):
        active = best == id if threshold is None else column >= threshold
        for first, stop in spans(starts, ends, active):
            score = np.average(column[first:stop], weights=lengths[first:stop])
            start, end = as_written(starts[first] / fps), as_written(ends[stop - 1] / fps)
            found.append(Segment(start, end, id, float(score)))
    return sorted(found)


def segment_header(label_columns: Sequence[str]) -> list[str]:
    return ["video", "start", "end", "duration", *label_columns, "score", "source"]


def segment_rows(
    video: str, scores: Scores, label_cells: Sequence[Sequence[str]], threshold: float | None
) -> str:
    """Return rows that say that they are a model's. Each class has a cell per label column."""
    rows = []
    for segment in segments(scores, threshold):
        times = segment.start, segment.end, as_written(segment.end - segment.start)
        rows.append([video, *times, *label_cells[segment.id], round(segment.score, 4), "model"])
    return csv_text(rows)
