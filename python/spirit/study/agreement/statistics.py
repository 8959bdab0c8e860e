"""Cohen's kappa, and each class's differences in duration and boundaries, for pairs of raters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from spirit.data.labels.stretches import Stretch, length, shared
from spirit.evaluation.metrics import Floats
from spirit.importers.raters import Rater
from spirit.study.agreement.ratings import RatedVideo, Ratings

Results = dict[str, Any]
# Two raters' phases are compared whole if the time that both labelled is this share of either's.
# Otherwise one of them stopped early, and only that time is compared.
WHOLE_SHARE = 0.9
_DIFFERENCES = ("duration", "start", "end")


def agreement_results(ratings: Ratings) -> Results:
    """Return what `spirit agreement --json` prints. All times are in seconds."""
    pairs = [
        _pair(ratings, videos, first, second)
        for first, second in combinations(ratings.raters, 2)
        if (videos := [own for own in ratings.videos if {first, second} <= own.raters.keys()])
    ]
    return {
        "task": ratings.task.name,
        "raters": ratings.raters,
        "videos": [video.id for video in ratings.videos],
        "rated_once": ratings.rated_once,
        "kappa": _mean(pair["kappa"] for pair in pairs),
        "pairs": pairs,
        "differences": [
            {"video": video.id, "start": start, "end": end}
            | {"settled": not video.unsettled([(start, end)])}
            for video in ratings.videos
            for start, end in video.differing
        ],
    }


def kappa(confusion: Floats) -> float | None:
    """Return Cohen's kappa of a matrix of seconds. It is undefined if both only gave one class."""
    if not (total := confusion.sum()):
        return None
    observed = np.trace(confusion) / total
    by_chance = confusion.sum(axis=0) @ confusion.sum(axis=1) / total**2
    return (
        None
        if np.isclose(by_chance, 1, 0, 1e-12)
        else float((observed - by_chance) / (1 - by_chance))
    )


def _pair(ratings: Ratings, videos: Sequence[RatedVideo], first: str, second: str) -> Results:
    keys, is_exclusive = list(ratings.names), ratings.task.is_exclusive
    both = [(video.raters[first], video.raters[second]) for video in videos]
    # [videos, classes, 2, 2]: the seconds for which each rater gave a class, or did not.
    presence = np.array([[_presence(*raters, key) for key in keys] for raters in both])
    confusions = np.array([_confusion(*raters, keys) for raters in both]) if is_exclusive else None

    def overall(rows: slice) -> Results:
        """Phases have one matrix. Classes that may overlap have one each, and their mean counts."""
        if confusions is not None:
            matrices = [confusions[rows].sum(axis=0)]
        else:
            matrices = list(presence[rows].sum(axis=0))
        # A class that neither rater gave says nothing of how well they agree.
        matrices = [own for own in matrices if own.sum() > (0 if is_exclusive else own[0, 0])]
        return {
            "kappa": _mean(map(kappa, matrices)),
            "agreement": _mean(np.trace(own) / own.sum() for own in matrices),
            "seconds": float(max((own.sum() for own in matrices), default=0)),
        }

    details = [
        {"video": video.id, "class": name, **row}
        for video, raters in zip(videos, both, strict=True)
        for key, name in ratings.names.items()
        if (row := _times(*raters, key))
    ]
    return {
        "first": first,
        "second": second,
        **overall(slice(None)),
        "by_video": {video.id: overall(slice(k, k + 1)) for k, video in enumerate(videos)},
        "by_class": list(_by_class(ratings, presence.sum(axis=0), details)),
        "by_video_and_class": details,
    }


def _both_examined(first: Rater, second: Rater, key: str) -> list[Stretch]:
    if first.is_exclusive:
        # Time without a phase is not known to have none.
        these, those = (
            own.labels.where(i.name for i in own.labels.intervals) for own in (first, second)
        )
        return shared(these.stretches(), those.stretches())
    return shared(first.examined(key, with_copies=True), second.examined(key, with_copies=True))


def _presence(first: Rater, second: Rater, key: str) -> list[list[float]]:
    examined = _both_examined(first, second, key)
    these, those = (shared(rater.classes.get(key, []), examined) for rater in (first, second))
    both = length(shared(these, those))
    only_first, only_second = length(these) - both, length(those) - both
    return [[length(examined) - both - only_first - only_second, only_second], [only_first, both]]


def _confusion(first: Rater, second: Rater, keys: Sequence[str]) -> list[list[float]]:
    return [
        [
            length(shared(first.classes.get(row, []), second.classes.get(column, [])))
            for column in keys
        ]
        for row in keys
    ]


def _times(first: Rater, second: Rater, key: str) -> Results:
    """Return a class's duration, first start and last end for each rater, and their differences."""
    examined = _both_examined(first, second, key)
    most = max(length(rater.examined(with_copies=True)) for rater in (first, second))
    these, those = (rater.classes.get(key, []) for rater in (first, second))
    if not first.is_exclusive or length(examined) < WHOLE_SHARE * most:
        these, those = shared(these, examined), shared(those, examined)
    if not these and not those:
        return {}
    return {
        "first_duration": length(these),
        "second_duration": length(those),
        "duration_difference": length(those) - length(these),
        "start_difference": those[0][0] - these[0][0] if these and those else None,
        "end_difference": those[-1][1] - these[-1][1] if these and those else None,
    }


def _by_class(ratings: Ratings, presence: Floats, details: Sequence[Results]) -> Iterator[Results]:
    for name, confusion in zip(ratings.names.values(), presence, strict=True):
        if not (rows := [row for row in details if row["class"] == name]):
            continue
        found: Results = {"class": name, "videos": len(rows), "kappa": kappa(confusion)}
        for what in _DIFFERENCES:
            values = [own for row in rows if (own := row[f"{what}_difference"]) is not None]
            found[f"{what}_difference"] = _mean(values)
            found[f"{what}_absolute_difference"] = _mean(map(abs, values))
        yield found


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
