"""Sets of time, as ascending lists of (start, end) that neither touch nor overlap."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

Stretch = tuple[float, float]


def united(intervals: Iterable[Stretch]) -> list[Stretch]:
    """Return the time that any of these intervals covers."""
    stretches: list[Stretch] = []
    for start, end in sorted(intervals):
        if stretches and start <= stretches[-1][1]:
            stretches[-1] = stretches[-1][0], max(stretches[-1][1], end)
        elif start < end:
            stretches.append((start, end))
    return stretches


def gaps(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Return all other time."""
    edges = [0, *(edge for stretch in stretches for edge in stretch), math.inf]
    return united(zip(edges[::2], edges[1::2], strict=True))


def within(start: float, end: float, stretches: Sequence[Stretch]) -> list[Stretch]:
    """Return the pieces of an interval that lie in these stretches."""
    first = bisect_right(stretches, start, key=lambda stretch: stretch[1])
    stop = bisect_left(stretches, end, key=lambda stretch: stretch[0])
    return [(max(start, a), min(end, b)) for a, b in stretches[first:stop] if start < end]


def shared(these: Sequence[Stretch], those: Sequence[Stretch]) -> list[Stretch]:
    return [piece for start, end in these for piece in within(start, end, those)]


def without(these: Sequence[Stretch], those: Sequence[Stretch]) -> list[Stretch]:
    return shared(these, gaps(those))


def length(stretches: Iterable[Stretch]) -> float:
    return sum(end - start for start, end in stretches)
