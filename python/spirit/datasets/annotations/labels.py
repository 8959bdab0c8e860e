"""From intervals to class lists, and to one label per second."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from spirit.datasets.annotations.intervals import Interval, Label, Track
from spirit.datasets.annotations.reviews import MODEL
from spirit.datasets.classes import from_lists, name_key
from spirit.datasets.readers.per_video import MAX_CELLS
from spirit.datasets.records import UNLABELLED, Classes, Clock, Dataset, Video
from spirit.errors import InputError, counted, some, suggestion

MAX_NAMED = 8
_OVERLAP = "mend it or, if these labels may overlap, name their column in data.columns.event"
# What spreadsheets and pandas write for a missing value.
_MISSING = re.compile(r"nan|n/a|na|#n/a|#[\w/]+[!?]")


def implied_classes(dataset: Dataset, tracks: Sequence[Track], given: Classes) -> Classes:
    """List the tracks' classes in alphabetical order, for the tasks that `given` has none for."""
    path = tracks[0].path

    def labels(kind: str) -> set[Label]:
        return {i.label for t in tracks if t.kind == kind for i in t.intervals if i.label}

    triplets = labels("triplet")
    parts = [_names(dataset, path, (triplet[k] for triplet in triplets)) for k in range(3)]
    places = [{name_key(name): k for k, name in enumerate(part)} for part in parts]
    lists = dict(zip(("instruments", "verbs", "targets"), parts, strict=True)) | {
        "phases": _names(dataset, path, (name for (name,) in labels("phase"))),
        "events": _names(dataset, path, (name for (name,) in labels("event"))),
        "triplets": sorted({tuple(places[k][name_key(t[k])] for k in range(3)) for t in triplets}),
    }
    implied = from_lists(lists, path)
    return Classes(
        implied.ontology and (given.ontology or implied.ontology),
        implied.phases and (given.phases or implied.phases),
        implied.events and (given.events or implied.events),
    )


def _names(dataset: Dataset, path: Path, written: Iterable[str]) -> list[str]:
    """Sort names, with one spelling for each, and warn of those that may be one class."""
    spellings = defaultdict(list)
    for name in sorted(set(written), reverse=True):
        spellings[name_key(name)].append(name)
    bare: dict[str, str] = {}
    for key, alike in spellings.items():
        if _MISSING.fullmatch(key):
            dataset.warn(f"{path}: {key!r} is taken as a class; for no label, leave the time out")
        if len(alike) > 1:
            dataset.warn(f"{path}: {some(map(repr, alike))} are taken as one class")
        if (other := bare.setdefault(re.sub(r"\.0+$|[\W_]", "", key), alike[0])) != alike[0]:
            dataset.warn(
                f"{path}: {other!r} and {alike[0]!r} are two classes; if they are one, spell them "
                "alike"
            )
    return [spellings[key][0] for key in sorted(spellings)]


class Labeller:
    """Turns a video's tracks into one label per second."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        classes = dataset.classes
        names = {
            "triplet": classes.ontology.names("ivt") if classes.ontology else [],
            "phase": list(classes.phases),
            "event": list(classes.events),
        }
        self.ids = {
            kind: {name_key(name): k for k, name in enumerate(listed)}
            for kind, listed in names.items()
        }

    def _id(self, track: Track, interval: Interval) -> int | None:
        return self.ids[track.kind].get(name_key(",".join(interval.label)))

    def video(self, id: str, tracks: Sequence[Track], facts: dict[str, str]) -> Video:
        path = tracks[0].path
        length = max(interval.stop for track in tracks for interval in track.intervals)
        count = len(self.ids["triplet"]) + len(self.ids["event"])
        if not 0 < length * max(count, 1) <= MAX_CELLS:
            raise InputError(f"{path}: {id} must have from 1 to {MAX_CELLS:,} seconds x classes")
        flags = {
            kind: np.zeros((length, len(self.ids[kind])), bool) for kind in ("triplet", "event")
        }
        phases = np.full(length, UNLABELLED)
        covered = np.zeros(length, bool)
        for track in tracks:
            for interval in track.intervals:
                seconds, class_id = slice(interval.first, interval.stop), self._id(track, interval)
                covered[seconds] = True
                if class_id is None:
                    continue
                if track.kind in flags:
                    flags[track.kind][seconds, class_id] = True
                elif (torn := ~np.isin(phases[seconds], (UNLABELLED, class_id))).any():
                    cause = f"overlaps another phase of {id} at {interval.first + torn.argmax()} s"
                    self.dataset.error(f"{track.path}: {interval.place} {cause}; {_OVERLAP}", id)
                else:
                    phases[seconds] = class_id
        clock = next((track.clock for track in tracks if track.clock != Clock()), Clock())
        is_sparse = all(track.is_sparse for track in tracks)
        video = Video(
            id,
            path,
            clock.number(np.arange(length)),
            triplets=flags["triplet"] if self.ids["triplet"] else None,
            events=flags["event"].astype(np.int8) if self.ids["event"] else None,
            phases=phases if self.ids["phase"] else None,
            clock=clock,
            from_intervals=not (is_sparse and count),
            facts=facts,
            has_predictions=any(MODEL in track.sources for track in tracks),
        )
        if not count:
            return video.rows(phases != UNLABELLED)
        return video.rows(covered) if is_sparse else video

    def notice_without_events(self, tracks: Sequence[Track]) -> None:
        """Name the videos that may never have been reviewed for events."""
        reviewed = {track.video for track in tracks if track.kind == "event"}
        if self.ids["event"] and (others := sorted({track.video for track in tracks} - reviewed)):
            root = self.dataset.root
            self.dataset.warn(f"{root}: {some(others)} have no event row, so they show no event")

    def report_unlisted(self, tracks: Sequence[Track]) -> None:
        """Name the classes that the class list lacks, in one error for all the videos concerned."""
        uses = defaultdict(list)
        for track in tracks:
            for interval in track.intervals:
                if interval.label and self._id(track, interval) is None:
                    uses[",".join(interval.label)].append((track, interval.place))
        told = []
        for name in list(uses)[:MAX_NAMED]:
            track, place = uses[name][0]
            hint = suggestion(name[:120], self.ids[track.kind])
            count = counted(len(uses[name]), "time")
            told.append(f"{name!r:.120} ({count}, from {track.path.name} {place}{hint})")
        rest = f" and {len(uses) - len(told):,} more" if len(uses) > len(told) else ""
        message = f"{self.dataset.root}: not in the class list: {', '.join(told)}{rest}"
        for id in {track.video for used in uses.values() for track, _ in used}:
            self.dataset.error(message, id)
