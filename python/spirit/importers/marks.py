"""Rows without an end: the starts of labels, samples of them, or their first and last frames."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low

from spirit.errors import InputError
from spirit.importers.answers import Marks, setting
from spirit.importers.rows import LabelTable, Row, Time
from spirit.importers.spans import Span

# Samples are regular if this share of them is followed by the next at the usual distance.
REGULAR_SHARE = 0.8
_MEANINGS = {
    "starts": "each lasts until the next",
    "samples": "each says what its own frame shows",
    "ends": "they are the first and the last frame of each label",
}


def meaning(table: LabelTable, rows: Sequence[Row], is_exclusive: bool) -> Marks:
    """Tell what one video's marks are, or ask.

    Regular ones that repeat their labels are samples. Phases that are never repeated are starts.
    """
    labels = defaultdict(set)
    for row in rows:
        labels[row.start].add(frozenset(row.labels.items()))
    times = sorted(labels)
    repeats = any(labels[a] == labels[b] for a, b in itertools.pairwise(times))
    step = regular_step(times)
    if step and (repeats or step <= table.step):
        return "samples"
    if is_exclusive and not repeats:
        return "starts"
    answers = (f"{setting('marks', name)} if {text}" for name, text in _MEANINGS.items())
    raise InputError(
        f"{table.path}: the labels of {rows[0].video} have no ends. Give {', or '.join(answers)}"
    )


def regular_step(times: Sequence[Time]) -> Time | None:
    """Return the distance between ascending times, if nearly all have the same."""
    steps = [b - a for a, b in itertools.pairwise(times)]
    if not steps:
        return None
    step = median_low(steps)
    usual = sum(-step <= 2 * (other - step) <= step for other in steps)
    return step if usual >= REGULAR_SHARE * len(steps) else None


def with_ends(
    table: LabelTable, marks: list[Span], kind: Marks, times: Sequence[Time], last: float
) -> list[Span]:
    """Give each mark its end.

    Args:
        times: Those of all the video's marks, ascending, with those of other columns.
        last: Where the last of several starts ends.
    """
    if kind == "ends":
        return _from_both_ends(table, marks)
    if kind == "starts":
        starts = sorted({mark.start for mark in marks})
        ends = dict(zip(starts, [*starts[1:], max(last, starts[-1])], strict=True))
        marks = [m for m in marks if not (m.start == starts[-1] and m.label == ("end",))]
    else:
        # An image stands for itself alone.
        step = (table.unit != "images" and regular_step(times)) or table.step
        ends = {
            float(a): float(b if 2 * (b - a) <= 3 * step else a + step)
            for a, b in itertools.pairwise([*times, math.inf])
        }
    return [mark._replace(end=ends[mark.start]) for mark in marks]


def _from_both_ends(table: LabelTable, marks: list[Span]) -> list[Span]:
    spans = []
    opened: dict[tuple[str, ...], Span] = {}
    step = 0 if table.unit == "seconds" else table.step
    for mark in sorted(marks, key=lambda mark: mark.start):
        if mark.label in opened:
            spans.append(opened.pop(mark.label)._replace(end=mark.start + step))
        elif mark.label:
            opened[mark.label] = mark
    if opened:
        mark = next(iter(opened.values()))
        raise InputError(f"{table.path}: {mark.place} starts a label that no later one ends")
    return spans
