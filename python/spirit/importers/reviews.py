"""How a review revises the labels that were there."""

from __future__ import annotations

from collections.abc import Sequence

from spirit.data.stretches import Stretch, united, without
from spirit.data.tracks import Track
from spirit.importers.class_lists import by_class


def checked(review: Track) -> list[Stretch]:
    """Return the time that a person confirmed or corrected."""
    return review.made_by("reviewer").stretches()


def revised(labels: Track, reviews: Sequence[Track], is_exclusive: bool) -> Track:
    """Change `labels` where a person checked a review, and nowhere else.

    A model's intervals remain wherever no person has said what the video shows.
    """
    predicted = sum(reviews, labels).made_by("model")
    known = _complete(labels, is_exclusive)
    if not known:
        # Each review holds a copy of the labels that it started from, if there were any.
        for review in reviews:
            copied = _complete(review.made_by("person", "model"), is_exclusive)
            known += copied.outside(known.stretches())
    cleared: list[Stretch] = []
    for review in reviews:
        if is_exclusive:
            known = known.outside(checked(review)) + _named(review.made_by("reviewer"))
            cleared += checked(review)
        else:
            known = _with_classes_checked(known, review)
    return known + predicted.outside(united(known.stretches() + cleared))


def _named(track: Track) -> Track:
    return track.where(interval.name for interval in track.intervals)


def _unchecked(track: Track) -> list[Stretch]:
    """Return the time in which a model has found a class, and nobody has checked that."""
    return _named(track.made_by("model")).stretches()


def _complete(track: Track, is_exclusive: bool) -> Track:
    """Return a person's intervals. Where a model's class is unchecked, the set is unknown."""
    return track.labels if is_exclusive else track.labels.outside(_unchecked(track))


def _with_classes_checked(known: Track, review: Track) -> Track:
    """Revise classes that may overlap. A row with a label adds it, and one without takes some away.

    Such a row does not name its class: that is any which the review no longer lists there.
    """
    new = review.made_by("reviewer")
    cleared = new.where(not interval.name for interval in new.intervals).stretches()
    listed = by_class(review)
    intervals = [interval._replace(name="") for interval in known.intervals]
    for key, own in by_class(known).items():
        still_listed = listed[key].stretches() if key in listed else []
        intervals += own.outside(without(cleared, still_listed)).intervals
    unknown = without(_unchecked(review), known.stretches())
    return known.with_intervals(intervals) + new.outside(unknown)
