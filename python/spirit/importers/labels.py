"""From labellings to class lists, and to tracks of class ids."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spirit.data.classes import from_lists, name_key
from spirit.data.joined import natural_key
from spirit.data.records import MAX_CLASSES, PLURALS, Classes, Dataset, plural
from spirit.data.tracks import UNLABELLED, Interval, Track
from spirit.errors import counted, some, suggestion
from spirit.importers.spans import EXCLUSIVE, Labelling, Span, by_class

MAX_NAMED = 8
# What spreadsheets and pandas write for a missing value.
_MISSING = re.compile(r"nan|n/a|na|#n/a|#[\w/]+[!?]")


class Labeller:
    """Gives classes their ids.

    Args:
        with_predictions: A model's spans keep their classes. Otherwise only their time is kept.
    """

    def __init__(
        self,
        dataset: Dataset,
        labellings: Sequence[Labelling],
        given: Classes,
        with_predictions: bool,
    ) -> None:
        self.dataset = dataset
        self.with_predictions = with_predictions
        self.labellings: dict[str, list[Labelling]] = defaultdict(list)
        for labelling in labellings:
            self.labellings[labelling.track].append(labelling)
        self.classes = self._classes(given)
        self.ids = {
            track: {name_key(name): id for id, name in enumerate(self.classes.names(track))}
            for track in self.labellings
        }

    def track(self, labelling: Labelling) -> Track:
        ids = self.ids[labelling.track]

        def id_of(span: Span) -> int:
            return ids.get(span.key, UNLABELLED) if self._counts(span) else UNLABELLED

        spans = labelling.spans
        return Track.of(Interval(s.start, s.end, id_of(s), s.maker == "model") for s in spans)

    def _counts(self, span: Span) -> bool:
        return bool(span.label) and (self.with_predictions or span.maker != "model")

    def _classes(self, given: Classes) -> Classes:
        """Take each track's classes from `given`, or else from its labels."""
        lists: dict[str, Any] = {}
        for track, own in self.labellings.items():
            videos = [list(filter(self._counts, labelling.spans)) for labelling in own]
            labels = {span.label for spans in videos for span in spans}
            if not labels or given.names(track):
                continue
            path = own[0].path
            if track == "triplet":
                lists |= self._ontology(path, labels)
                continue
            names = self._names(path, track, (name for (name,) in labels))
            if track in EXCLUSIVE and len(names) <= MAX_CLASSES:
                names = in_order_of_occurrence(names, videos)
            lists[plural(track)] = names
        implied = from_lists(lists, path) if lists else Classes()
        self.dataset.has_class_lists = not any(track in EXCLUSIVE for track in implied.lists)
        taken = {track: given.names(track) for track in given.lists if track in self.labellings}
        ontology = implied.ontology or (given.ontology if "triplet" in self.labellings else None)
        return Classes(ontology, **implied.lists, **taken)

    def _ontology(self, path: Path, triplets: set[tuple[str, ...]]) -> dict[str, Any]:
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
        bare: dict[str, str] = {}
        doubts = []
        for key, alike in spellings.items():
            if _MISSING.fullmatch(key):
                doubts.append(f"{key!r} is taken as a class; for no label, leave the time out")
            if len(alike) > 1:
                doubts.append(f"{some(map(repr, alike))} are taken as one class")
            if (other := bare.setdefault(re.sub(r"\.0+$|[\W_]", "", key), alike[0])) != alike[0]:
                doubts.append(
                    f"{other!r} and {alike[0]!r} are two classes; if they are one, spell them alike"
                )
        # Grades 1, 2 and 10 of a user's own track keep the order of their numbers.
        order: Callable[[str], Any] = str if track in PLURALS else natural_key
        for doubt in doubts:
            self.dataset.warn(f"{path}: {doubt}", track=track)
        return [spellings[key][0] for key in sorted(spellings, key=order)]

    def report_unlisted(self) -> None:
        """Name the classes that a class list lacks, in one error for all the videos concerned."""
        for track, labellings in self.labellings.items():
            uses = defaultdict(list)
            for labelling in labellings:
                for span in filter(self._counts, labelling.spans):
                    if span.key not in self.ids[track]:
                        uses[",".join(span.label)].append((labelling, span.place))
            told = []
            for name in list(uses)[:MAX_NAMED]:
                labelling, place = uses[name][0]
                hint = suggestion(name[:120], self.ids[track])
                count = counted(len(uses[name]), "time")
                told.append(f"{name!r:.120} ({count}, from {labelling.path.name} {place}{hint})")
            rest = f" and {len(uses) - len(told):,} more" if len(uses) > len(told) else ""
            message = f"{self.dataset.root}: not in the class list: {', '.join(told)}{rest}"
            message += ". Mend the labels, or add the classes to classes.json"
            for id in {labelling.video for used in uses.values() for labelling, _ in used}:
                self.dataset.error(message, id, track)


def in_order_of_occurrence(names: list[str], videos: Sequence[Sequence[Span]]) -> list[str]:
    """Put first the phase that fewest others start before, in most of the videos that have both.

    Mean times would not do, since operations differ in length and some lack a phase.
    """
    places = {name_key(name): k for k, name in enumerate(names)}
    earlier = np.zeros((len(names), len(names)), np.int32)
    starts = defaultdict(list)
    for spans in videos:
        firsts = {places[key]: min(s.start for s in own) for key, own in by_class(spans).items()}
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
