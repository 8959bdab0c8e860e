"""How the training operations went: the order of their phases, and how long each took."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from spirit.data.labels.run_lengths import runs
from spirit.data.records import UNLABELLED, Integers

# Labels that are this many times as far apart as usual, and this many samples, have a gap.
GAP_FACTOR, LEAST_GAP = 3, 30


class Course(BaseModel):
    """Lengths count samples. Each list but `changes` has an entry for each class.

    Attributes:
        videos: How many videos were counted.
        shown: How many of them show the class.
        firsts: How many start with it.
        changes: (from, to, how often). A phase that ends a video changes to itself.
        lengths: The geometric mean of its segments' lengths, or 0 if it has none.
        mean_lengths: Their arithmetic mean, or 0.
        mean_length: The arithmetic mean of the lengths of all classes' segments.
        totals: The geometric mean of its whole time in a video, or 0.
        spreads: The standard deviation of that time's logarithm.
        places: The mean time of its middle, as a share of the video.
    """

    videos: int
    shown: list[int]
    firsts: list[int]
    changes: list[tuple[int, int, int]]
    lengths: list[float]
    mean_lengths: list[float] = []
    mean_length: float = 0
    totals: list[float]
    spreads: list[float]
    places: list[float]

    @classmethod
    def of(cls, videos: Sequence[Integers], classes: int) -> Course:
        """Count each video's labels [L]. What happens in a gap between labels is not guessed."""
        firsts, changes = np.zeros(classes, int), np.zeros((classes, classes), int)
        segments: list[list[_Segment]] = [[] for _ in range(classes)]
        totals: list[list[float]] = [[] for _ in range(classes)]
        places: list[list[float]] = [[] for _ in range(classes)]
        for labels in videos:
            rows = np.flatnonzero(labels != UNLABELLED)
            spacing = float(np.median(np.diff(rows))) if len(rows) > 1 else 1
            firsts[labels[rows[0]]] += 1
            changes[labels[rows[-1]], labels[rows[-1]]] += 1
            for segment in _segments(labels[rows], rows, spacing):
                segments[segment.phase].append(segment)
                if segment.next_phase is not None:
                    changes[segment.phase, segment.next_phase] += 1
            for phase in np.unique(labels[rows]):
                own = np.flatnonzero(labels == phase)
                totals[phase].append(spacing * len(own))
                places[phase].append(own.mean() / len(labels))
        lengths = [_known_lengths(own) for own in segments]
        return cls(
            videos=len(videos),
            shown=[len(own) for own in totals],
            firsts=firsts.tolist(),
            changes=[(a, b, changes[a, b]) for a, b in np.argwhere(changes).tolist()],
            lengths=[_geometric_mean(own) for own in lengths],
            mean_lengths=[np.mean(own) if own else 0 for own in lengths],
            mean_length=np.concatenate(lengths).mean(),
            totals=[_geometric_mean(own) for own in totals],
            spreads=[np.log(own).std(ddof=1) if len(own) > 1 else 0 for own in totals],
            places=[np.mean(own) if own else 1 for own in places],
        )

    @property
    def ranks(self) -> Integers:
        """Each class's place in the usual order, from 0."""
        return np.argsort(np.argsort(self.places, kind="stable"))


class _Segment(NamedTuple):
    phase: int
    length: float
    # None before a gap in the labels, and at the video's end.
    next_phase: int | None
    # A segment beside a gap may be longer than it was labelled.
    touches_gap: bool


def _segments(phases: Integers, rows: Integers, spacing: float) -> Iterator[_Segment]:
    """Yield the segments of a video's labelled `rows`, which are usually `spacing` apart."""
    is_gap = np.diff(rows) > max(GAP_FACTOR * spacing, LEAST_GAP)
    follows_gap, precedes_gap = np.append(False, is_gap), np.append(is_gap, False)
    for start, stop in zip(*runs(phases, follows_gap), strict=True):
        has_next = stop < len(rows) and not follows_gap[stop]
        end = rows[stop] if has_next else rows[stop - 1] + spacing
        yield _Segment(
            phase=int(phases[start]),
            length=float(end - rows[start]),
            next_phase=int(phases[stop]) if has_next else None,
            touches_gap=bool(follows_gap[start] or precedes_gap[stop - 1]),
        )


def _known_lengths(segments: Sequence[_Segment]) -> list[float]:
    """Return the lengths of the segments that were labelled whole, or else of all."""
    whole = [segment for segment in segments if not segment.touches_gap]
    return [segment.length for segment in whole or segments]


def _geometric_mean(lengths: Sequence[float]) -> float:
    return float(np.exp(np.log(lengths).mean())) if lengths else 0
