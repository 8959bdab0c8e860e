"""How the training operations went: the order of their phases, and how long each took."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from spirit.data.records import UNLABELLED, Integers

# Labels that are this many times as far apart as usual, and this many samples, have a gap.
GAP_FACTOR, LEAST_GAP = 3, 30


def stretches_of(ids: Integers) -> tuple[Integers, Integers, Integers]:
    """Return the class, first row and end of each stretch of one class."""
    starts = np.flatnonzero(np.append(True, np.diff(ids) != 0))
    return ids[starts], starts, np.append(starts[1:], len(ids))


class Course(BaseModel):
    """Lengths count samples. Each list but `changes` has an entry for each class.

    Attributes:
        videos: How many videos were counted.
        shown: How many of them show the class.
        firsts: How many start with it.
        changes: (from, to, how often). A phase that ends a video changes to itself.
        lengths: The geometric mean of its stretches' lengths, or 0 if it has none.
        totals: The geometric mean of its whole time in a video, or 0.
        spreads: The standard deviation of that time's logarithm.
        places: The mean time of its middle, as a share of the video.
    """

    videos: int
    shown: list[int]
    firsts: list[int]
    changes: list[tuple[int, int, int]]
    lengths: list[float]
    totals: list[float]
    spreads: list[float]
    places: list[float]

    @classmethod
    def of(cls, videos: Sequence[Integers], classes: int) -> Course:
        """Count each video's labels [L]. What happens in a gap between labels is not guessed."""
        firsts, changes = np.zeros(classes, int), np.zeros((classes, classes), int)
        # For each class. A stretch beside a gap may be longer than it was labelled.
        whole, cut, totals, places = ([[] for _ in range(classes)] for _ in range(4))  # type: ignore[var-annotated]
        for labels in videos:
            rows = np.flatnonzero(labels != UNLABELLED)
            usual = float(np.median(np.diff(rows))) if len(rows) > 1 else 1
            reach = max(GAP_FACTOR * usual, LEAST_GAP)
            pieces = np.split(rows, np.flatnonzero(np.diff(rows) > reach) + 1)
            firsts[labels[rows[0]]] += 1
            changes[labels[rows[-1]], labels[rows[-1]]] += 1
            for piece in pieces:
                order, starts, _ = stretches_of(labels[piece])
                lengths = np.diff(piece[starts], append=piece[-1] + usual)
                np.add.at(changes, (order[:-1], order[1:]), 1)
                for k, (phase, length) in enumerate(zip(order, lengths, strict=True)):
                    follows_gap = k == 0 and piece is not pieces[0]
                    leads_to_gap = k == len(order) - 1 and piece is not pieces[-1]
                    (cut if follows_gap or leads_to_gap else whole)[phase].append(length)
            for phase in np.unique(labels[rows]):
                own = np.flatnonzero(labels == phase)
                totals[phase].append(usual * len(own))
                places[phase].append(own.mean() / len(labels))
        return cls(
            videos=len(videos),
            shown=list(map(len, totals)),
            firsts=firsts.tolist(),
            changes=[(a, b, changes[a, b]) for a, b in np.argwhere(changes).tolist()],
            lengths=[_typical(a or b) for a, b in zip(whole, cut, strict=True)],
            totals=list(map(_typical, totals)),
            spreads=[np.log(own).std(ddof=1) if len(own) > 1 else 0 for own in totals],
            places=[np.mean(own) if own else 1 for own in places],
        )

    @property
    def usual_length(self) -> float:
        """Of a stretch of any class."""
        return _typical([length for length in self.lengths if length])

    @property
    def ranks(self) -> Integers:
        """Each class's place in the usual order, from 0."""
        return np.argsort(np.argsort(self.places, kind="stable"))


def _typical(lengths: Sequence[float]) -> float:
    return float(np.exp(np.log(lengths).mean())) if lengths else 0
