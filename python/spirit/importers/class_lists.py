"""From the names in tracks to class lists, and to each interval's class id."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spirit.data.labels.classes import from_lists, name_key
from spirit.data.labels.tracks import UNLABELLED, Interval, Track
from spirit.data.records import MAX_CLASSES, PLURALS, Classes, Dataset, plural
from spirit.data.sources.joined import natural_key
from spirit.errors import counted, some, suggestion
from spirit.importers.label_file import EXCLUSIVE
from spirit.importers.tracks import BETWEEN_PARTS

MAX_NAMED = 8
# What spreadsheets and pandas write for a missing value.
_MISSING = re.compile(r"nan|n/a|na|#n/a|#[\w/]+[!?]")


def by_class(track: Track) -> dict[str, Track]:
    """Split a track by the names of its intervals, whatever their case and accents."""
    classes = defaultdict(list)
    for interval in track.intervals:
        if interval.name:
            classes[name_key(interval.name)].append(interval)
    return {key: track.with_intervals(intervals) for key, intervals in classes.items()}


class ClassLists:
    """Gives classes their ids.

    Args:
        tracks: By video and by the name of the track.
        given: The lists that the user or a trained model has fixed.
        with_predictions: A model's intervals keep their classes. Otherwise only their time is kept.
    """

    def __init__(
        self,
        dataset: Dataset,
        tracks: Mapping[tuple[str, str], Track],
        given: Classes,
        with_predictions: bool,
    ) -> None:
        self.dataset = dataset
        self.with_predictions = with_predictions
        # For each name of a track, each video's intervals that count towards its class list.
        self.counted: dict[str, dict[str, Track]] = defaultdict(dict)
        for (video, name), track in tracks.items():
            self.counted[name][video] = track.where(map(self._counts, track.intervals))
        self.classes = self._classes(given)
        self.ids = {
            track: {name_key(name): id for id, name in enumerate(self.classes.names(track))}
            for track in self.counted
        }

    def numbered(self, name: str, track: Track) -> Track:
        """Return the track with each interval's id in place of its name."""

        def id_of(interval: Interval) -> int:
            if not self._counts(interval):
                return UNLABELLED
            return self.ids[name].get(name_key(interval.name), UNLABELLED)

        return track.with_intervals(
            interval._replace(id=id_of(interval), name="") for interval in track.intervals
        )

    def _counts(self, interval: Interval) -> bool:
        return bool(interval.name) and (self.with_predictions or interval.maker != "model")

    def _classes(self, given: Classes) -> Classes:
        """Take each track's classes from `given`, or else from its labels."""
        lists: dict[str, Any] = {}
        for track, videos in self.counted.items():
            written = {interval.name for own in videos.values() for interval in own.intervals}
            if not written or given.names(track):
                continue
            path = next(iter(videos.values())).origin.path
            if track == "triplet":
                lists |= self._ontology(path, [name.split(BETWEEN_PARTS) for name in written])
                continue
            names = self._names(path, track, written)
            if track in EXCLUSIVE and len(names) <= MAX_CLASSES:
                names = in_order_of_occurrence(names, videos.values())
            lists[plural(track)] = names
        implied = from_lists(lists, path) if lists else Classes()
        self.dataset.has_class_lists = not any(track in EXCLUSIVE for track in implied.lists)
        taken = {track: given.names(track) for track in given.lists if track in self.counted}
        ontology = implied.ontology or (given.ontology if "triplet" in self.counted else None)
        return Classes(ontology, **implied.lists, **taken)

    def _ontology(self, path: Path, triplets: Sequence[Sequence[str]]) -> dict[str, Any]:
        parts = [self._names(path, "triplet", (t[k] for t in triplets)) for k in range(3)]
        places = [{name_key(name): k for k, name in enumerate(part)} for part in parts]
        ids = {tuple(places[k][name_key(triplet[k])] for k in range(3)) for triplet in triplets}
        keys = "instruments", "verbs", "targets", "triplets"
        return dict(zip(keys, [*parts, sorted(ids)], strict=True))

    def _names(self, path: Path, track: str, written: Iterable[str]) -> list[str]:
        """Sort names, with one spelling for each, and warn of those that may be one class."""
        spellings = defaultdict(list)
        for name in sorted(set(written), reverse=True):
            spellings[name_key(name)].append(name)
        by_letters: dict[str, str] = {}
        doubts = []
        for key, alike in spellings.items():
            if _MISSING.fullmatch(key):
                doubts.append(f"{key!r} is taken as a class; for no label, leave the time out")
            if len(alike) > 1:
                doubts.append(f"{some(map(repr, alike))} are taken as one class")
            letters = re.sub(r"\.0+$|[\W_]", "", key)
            other = by_letters.setdefault(letters, alike[0])
            if other != alike[0]:
                doubts.append(
                    f"{other!r} and {alike[0]!r} are two classes; if they are one, spell them alike"
                )
        for doubt in doubts:
            self.dataset.warn(f"{path}: {doubt}", track=track)
        # Grades 1, 2 and 10 of a user's own track keep the order of their numbers.
        order: Callable[[str], Any] = str if track in PLURALS else natural_key
        return [spellings[key][0] for key in sorted(spellings, key=order)]

    def report_unlisted(self) -> None:
        """Name the classes that a class list lacks, in one error for all the videos concerned."""
        for track, videos in self.counted.items():
            uses = defaultdict(list)
            for video, own in videos.items():
                for interval in own.intervals:
                    if name_key(interval.name) not in self.ids[track]:
                        name = interval.name.replace(BETWEEN_PARTS, ",")
                        uses[name].append((video, f"{own.origin.path.name} {interval.place}"))
            described = []
            for name in list(uses)[:MAX_NAMED]:
                _, place = uses[name][0]
                hint = suggestion(name[:120], self.ids[track])
                count = counted(len(uses[name]), "interval")
                described.append(f"{name!r:.120} ({count}, from {place}{hint})")
            rest = f" and {len(uses) - MAX_NAMED:,} more" if len(uses) > MAX_NAMED else ""
            message = (
                f"{self.dataset.root}: these labels are not in the class list: "
                f"{', '.join(described)}{rest}. Correct them, or add the classes to classes.json"
            )
            for video in {video for used in uses.values() for video, _ in used}:
                self.dataset.error(message, video, track)


def in_order_of_occurrence(names: list[str], tracks: Iterable[Track]) -> list[str]:
    """Put first the phase that fewest others start before, in most of the videos that have both.

    Mean times would not do, since operations differ in length and some lack a phase.
    """
    places = {name_key(name): k for k, name in enumerate(names)}
    earlier = np.zeros((len(names), len(names)), np.int32)
    starts = defaultdict(list)
    for track in tracks:
        firsts = {places[key]: own.intervals[0].start for key, own in by_class(track).items()}
        ids, times = np.array(list(firsts), int), np.array(list(firsts.values()))
        earlier[np.ix_(ids, ids)] += times[:, None] < times
        for id, time in firsts.items():
            starts[id].append(time)
    precedes = earlier > earlier.T
    before = precedes.sum(axis=0)
    left, order = sorted(range(len(names)), key=lambda id: np.mean(starts[id])), []
    while left:
        order.append(left.pop(int(before[left].argmin())))
        before -= precedes[order[-1]]
    return [names[id] for id in order]
