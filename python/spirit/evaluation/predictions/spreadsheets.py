"""Predictions for spreadsheets: scores under class names, and segments with their times."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spirit.evaluation.predictions.scores import Scores, best_classes, durations, format_rows, spans
from spirit.storage.files import replacing, write_text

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


def write_scores(path: Path, videos: Mapping[str, Scores], names: Sequence[str]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(BOM + csv_text([["video", "frame", "second", *names]]))
        for video, scores in videos.items():
            rows = zip(
                scores.numbers,
                map(as_written, scores.seconds),
                format_rows(scores.values),
                strict=True,
            )
            name = csv_text([[video]]).removesuffix("\n")
            file.writelines(f"{name},{number},{second},{row}\n" for number, second, row in rows)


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


def write_segments(
    path: Path,
    videos: Mapping[str, Scores],
    columns: Sequence[str],
    names: Sequence[Sequence[str]],
    threshold: float | None,
) -> None:
    """Write a table whose rows say that they are a model's. Each class has a name per column."""
    rows = [
        [
            video,
            s.start,
            s.end,
            as_written(s.end - s.start),
            *names[s.id],
            round(s.score, 4),
            "model",
        ]
        for video, scores in videos.items()
        for s in segments(scores, threshold)
    ]
    header = ["video", "start", "end", "duration", *columns, "score", "source"]
    write_text(path, BOM + csv_text([header, *rows]))
