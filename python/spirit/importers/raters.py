"""Each rater's own labels of a video, and the time in which two raters differ."""

from __future__ import annotations

import functools
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from spirit.data.labels.classes import name_key
from spirit.data.labels.stretches import Stretch, shared, united, without
from spirit.data.labels.tracks import Track
from spirit.data.records import Dataset
from spirit.errors import InputError
from spirit.importers import reviews
from spirit.importers.class_lists import by_class

# Times that differ by less are taken as one time, written with fewer decimals.
TOLERANCE = 0.01
# Files whose dates are closer than this many seconds were probably copied together.
_COPIED_TOGETHER = 2
_NUMBERED_DOWNLOAD = re.compile(r"(.*?)(?: ?\((\d{1,4})\))?")


@dataclass(frozen=True)
class Rater:
    """What one person says of one track of one video.

    Attributes:
        tracks: The person's files. Each one revises those before it.
        is_exclusive: The track has one class at a time.
    """

    tracks: Sequence[Track]
    is_exclusive: bool

    @property
    def name(self) -> str:
        """The name that the files give, if they give one."""
        return self.tracks[-1].origin.annotator

    @cached_property
    def labels(self) -> Track:
        """The labels after all of the rater's own corrections."""
        labels = self.tracks[0].labels
        for review in self.tracks[1:]:
            labels = reviews.applied(labels, review, self.is_exclusive)
        return labels

    @cached_property
    def classes(self) -> dict[str, list[Stretch]]:
        """The time of each class, by its `name_key`."""
        return {key: own.stretches() for key, own in by_class(self.labels).items()}

    @property
    def saw_other_labels(self) -> bool:
        """Whether the rater only revised labels that were there, and made none independently."""
        return all(map(reviews.has_copied_labels, self.tracks))

    @property
    def saw_predictions(self) -> bool:
        """Whether the rater only checked a model's predictions, or others' labels."""
        return all(own.origin.stamp.page == "review" or own.by_model.any() for own in self.tracks)

    def examined(self, key: str | None = None, with_copies: bool = False) -> list[Stretch]:
        """Return the time in which the rater looked for a class, or for any.

        Args:
            key: The `name_key` of the class.
            with_copies: Count the labels that a review was started from, though it left them alone.
        """
        stretches: list[Stretch] = []
        for track in self.tracks:
            if key is None or self.is_exclusive or reviews.looks_for(track, key):
                only_checked = track.origin.is_review and not with_copies
                stretches += reviews.checked(track) if only_checked else track.labels.stretches()
        return united(stretches)


def differences(first: Rater, second: Rater, with_copies: bool = False) -> dict[str, list[Stretch]]:
    """Return for each class the time that both raters examined, and only one gave that class."""
    found = {}
    for key in {**first.classes, **second.classes}:
        both = shared(first.examined(key, with_copies), second.examined(key, with_copies))
        these, those = (shared(rater.classes.get(key, []), both) for rater in (first, second))
        differing = united([*without(these, those), *without(those, these)])
        if differing := lasting(differing):
            found[key] = differing
    return found


def lasting(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Leave out the slivers that come from rounding."""
    return [(start, end) for start, end in stretches if end - start > TOLERANCE]


def raters_of(
    dataset: Dataset, video: str, tracks: Sequence[Track], is_exclusive: bool
) -> list[Rater]:
    """Group a video's tracks by who made them. A file without a name is a rater of its own."""
    named = defaultdict(list)
    raters = []
    for track in tracks:
        if track.origin.annotator:
            named[name_key(track.origin.annotator)].append(track)
        else:
            raters.append(Rater([track], is_exclusive))
    for own in named.values():
        tables = [track for track in own if not track.origin.is_review]
        saved = in_order([track for track in own if track.origin.is_review])
        _require_known_order(dataset, video, saved, is_exclusive)
        first = [sum(tables[1:], tables[0])] if tables else []
        raters.append(Rater([*first, *saved], is_exclusive))
    return raters


def latest_drafts(tracks: Sequence[Track]) -> list[Track]:
    """Of the files that one page saved of the same work, keep the last. It holds all of it."""
    last: dict[str, float] = defaultdict(float)
    for track in tracks:
        stamp = track.origin.stamp
        last[stamp.draft] = max(last[stamp.draft], stamp.saved)
    stamps = (track.origin.stamp for track in tracks)
    return [
        track
        for track, stamp in zip(tracks, stamps, strict=True)
        if not stamp.draft or stamp.saved == last[stamp.draft]
    ]


def in_order(saved: Sequence[Track]) -> list[Track]:
    """Sort reviews from the earliest to the latest."""

    def compare(first: Track, second: Track) -> float:
        return _stated_order(first, second) or _file_date(first) - _file_date(second)

    return sorted(saved, key=functools.cmp_to_key(compare))  # type: ignore[arg-type]


def _stated_order(first: Track, second: Track) -> float:
    """Return a positive number if the files show that `first` is the later, or 0 if they do not.

    Earlier releases saved no times. A file that copied labels was made after those labels, and a
    browser numbers the later downloads of one name.
    """
    this, that = first.origin.stamp, second.origin.stamp
    if by_time := this.edited - that.edited or this.saved - that.saved:
        return by_time
    (this_name, this_number), (that_name, that_number) = map(_download, (first, second))
    if this_name == that_name and this_number != that_number:
        return this_number - that_number
    return reviews.has_copied_labels(first) - reviews.has_copied_labels(second)


def _download(track: Track) -> tuple[str, int]:
    """Split `case1-reviewed (2).csv` into its name and its number."""
    match = _NUMBERED_DOWNLOAD.fullmatch(track.origin.path.stem)
    return (match[1], int(match[2] or 0)) if match else ("", 0)


def _file_date(track: Track) -> float:
    return track.origin.path.stat().st_mtime


def _require_known_order(
    dataset: Dataset, video: str, saved: Sequence[Track], is_exclusive: bool
) -> None:
    """Say so if only the files' dates tell which of a rater's labels count, or ask."""
    for place, later in enumerate(saved):
        for earlier in saved[:place]:
            if _stated_order(earlier, later):
                continue
            if not differences(Rater([earlier], is_exclusive), Rater([later], is_exclusive)):
                continue
            first, second = earlier.origin.path, later.origin.path
            cause = (
                f"{first} and {second}: both have {later.origin.annotator}'s labels of {video}. "
                "They differ, and do not record which was saved later"
            )
            if _file_date(later) - _file_date(earlier) < _COPIED_TOGETHER:
                raise InputError(
                    f"{cause}. Give the later file today's date, as in "
                    f"`touch {shlex.quote(str(second))}`"
                )
            dataset.warn(f"{cause}. {second.name} has the later date, so it counts")
