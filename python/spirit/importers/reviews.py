"""How a review revises the labels that were there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from spirit.data.labels.stretches import Stretch, united, without
from spirit.data.labels.tracks import Track
from spirit.importers.class_lists import by_class


def checked(review: Track) -> list[Stretch]:
    """Return the time that a person confirmed or corrected."""
    return review.made_by("reviewer").stretches()


def has_copied_labels(track: Track) -> bool:
    """Whether it is a review that was started from a person's labels."""
    return track.origin.is_review and bool(track.made_by("person"))


def is_independent(track: Track) -> bool:
    """Whether it was labelled from nothing: in a table, in another tool or with `spirit label`."""
    return not track.origin.is_review or track.origin.stamp.page == "label"


def is_settlement(track: Track) -> bool:
    """Whether it decides between raters, as the page of `spirit agreement --settle` does."""
    return track.origin.stamp.page == "settle"


def settled(settlements: Iterable[Track]) -> list[Stretch]:
    """Return the time that somebody has decided, and in which no class is left in dispute."""
    decided = (without(checked(own), own.made_by("model").stretches()) for own in settlements)
    return united(stretch for stretches in decided for stretch in stretches)


def looks_for(track: Track, key: str) -> bool:
    """Whether a class, given by its `name_key`, is absent wherever the track does not list it."""
    classes = track.origin.stamp.classes
    return not classes or key in classes


def revised(labels: Track, reviews: Sequence[Track], is_exclusive: bool) -> Track:
    """Change `labels` where a person checked a review, and nowhere else. The last review counts.

    A model's intervals remain wherever no person has said what the video shows.
    """
    predicted = sum(reviews, labels).made_by("model")
    known = _complete(labels, is_exclusive)
    if not known:
        # Each review holds a copy of the labels that it started from, if there were any.
        originals = [time for own in reviews if is_independent(own) for time in checked(own)]
        for review in reviews:
            copied = _complete(review.made_by("person", "model"), is_exclusive)
            known += copied.outside(united(known.stretches() + originals))
    cleared: list[Stretch] = []
    for review in reviews:
        known = applied(known, review, is_exclusive)
        if is_exclusive:
            cleared += checked(review)
    return known + predicted.outside(united(known.stretches() + cleared))


def applied(labels: Track, review: Track, is_exclusive: bool) -> Track:
    """Return a person's labels with the changes of one review."""
    if is_exclusive:
        return labels.outside(checked(review)) + _named(review.made_by("reviewer"))
    return _with_classes_checked(labels, review)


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

    Such a row does not name its class: that is any of the page's classes which the review no
    longer lists there.
    """
    new = review.made_by("reviewer")
    cleared = new.where(not interval.name for interval in new.intervals).stretches()
    listed = by_class(review)
    intervals = [interval._replace(name="") for interval in known.intervals]
    for key, own in by_class(known).items():
        still_listed = listed[key].stretches() if key in listed else []
        removed = without(cleared, still_listed) if looks_for(review, key) else []
        intervals += own.outside(removed).intervals
    unknown = without(_unchecked(review), known.stretches())
    return known.with_intervals(intervals) + new.outside(unknown)
