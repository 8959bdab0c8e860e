"""Making one track of all those that a video has. Labels that differ are never merged."""

from __future__ import annotations

import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.labels.stretches import Stretch, length, shared, united, without
from spirit.data.labels.tracks import Origin, Track
from spirit.data.records import Dataset, Rating, plural
from spirit.errors import InputError, some
from spirit.importers import reviews
from spirit.importers.answers import Answers, setting
from spirit.importers.class_lists import by_class
from spirit.importers.label_file import EXCLUSIVE
from spirit.importers.raters import (
    TOLERANCE,
    Rater,
    differences,
    in_order,
    lasting,
    latest_drafts,
    raters_of,
)

# A class counts as looked for in a video if it was in this share of the track's time.
_EXAMINED_SHARE = 0.98

# For a video and the name of a track, the track that each annotator, file or review gives.
Versions = Mapping[tuple[str, str], Sequence[Track]]


def current(versions: Versions) -> Versions:
    """Drop the files that were saved again, and join the tables that complement each other."""
    latest = {place: latest_drafts(tracks) for place, tracks in versions.items()}
    return _with_class_lists(_with_other_classes(latest))


@dataclass
class Combiner:
    dataset: Dataset
    answers: Answers

    def one_each(self, versions: Versions) -> dict[tuple[str, str], Track]:
        """Return one version of each track: the raters', as reviews and settlements revise it."""
        chosen = self._chosen(current(versions))
        listed: dict[str, set[str]] = defaultdict(set)
        for (_, name), tracks in chosen.items():
            listed[name].update(*(track.origin.stamp.classes for track in tracks))
        combined = {}
        for (video, name), tracks in chosen.items():
            with self.dataset.collecting(video, name):
                combined[video, name] = self._combined(video, name, tracks)
                self._note_rating(video, name, tracks, listed[name])
        return combined

    def _combined(self, video: str, name: str, tracks: Sequence[Track]) -> Track:
        is_exclusive = name in EXCLUSIVE
        settlements = in_order([track for track in tracks if reviews.is_settlement(track)])
        others = [track for track in tracks if not reviews.is_settlement(track)]
        tables = [track for track in others if not track.origin.is_review]
        saved = in_order([track for track in others if track.origin.is_review])
        settled = reviews.settled(settlements)
        labels = Track.of([], (tables or saved or settlements)[0].origin)
        if settlements:
            self._require_agreement(video, name, settlements, [])
            self._require_agreement(video, name, tables, settled)
            for table in tables:
                labels += table.outside(labels.stretches())
        else:
            labels = sum(self._separate_parts(video, name, tables), labels)
        self._require_agreement(video, name, saved, settled)
        # A review revises a table. What was labelled without seeing it is a second opinion.
        if independent := [track for track in saved if reviews.is_independent(track)]:
            people = {name_key(track.origin.annotator) for track in independent} - {""}
            corrections = [t for t in saved if name_key(t.origin.annotator) in people]
            for table in tables:
                opinions = dict.fromkeys([table, *independent, *corrections])
                self._require_agreement(video, name, list(opinions), settled)
        labels = reviews.revised(labels, saved, is_exclusive)
        for settlement in settlements:
            decided = reviews.settled([settlement])
            labels = labels.outside(decided) + settlement.labels.inside(decided)
            self._name_overruled(video, name, settlement, saved)
        return labels

    def _name_overruled(
        self, video: str, name: str, settlement: Track, saved: Sequence[Track]
    ) -> None:
        """Say so if a rater has edited a video since it was settled, and still differs."""
        decision = Rater([settlement], name in EXCLUSIVE)
        for track in saved:
            is_later = track.origin.stamp.edited > settlement.origin.stamp.edited
            if is_later and differences(decision, Rater([track], name in EXCLUSIVE)):
                self.dataset.warn(
                    f"{track.origin.path}: was edited after {video} was settled, and differs from "
                    f"{settlement.origin.path.name}, which still counts there. To change a settled "
                    "stretch, use the page of `spirit agreement --settle` again",
                    track=name,
                )

    def _note_rating(
        self, video: str, name: str, tracks: Sequence[Track], listed: set[str]
    ) -> None:
        """Record who labelled a video, and which classes nobody looked for in it."""
        everybody = Rater(tracks, name in EXCLUSIVE)
        # A table's time has an open end, which reaches as far as any interval does.
        so_far = [(0, max(track.last_second for track in tracks))]

        def seconds_examined(key: str | None) -> float:
            return length(shared(everybody.examined(key, with_copies=True), so_far))

        enough = _EXAMINED_SHARE * seconds_examined(None)
        unexamined = {key for key in listed if seconds_examined(key) < enough}
        if unexamined:
            self.dataset.warn(
                f"{self.dataset.root}: nobody has looked through all of {video} for "
                f"{some(sorted(unexamined))}. Label that too, or a model will learn that it is "
                "absent there",
                track=name,
            )
        people = (track.origin.annotator for track in tracks if not reviews.is_settlement(track))
        checked = united(stretch for track in tracks for stretch in reviews.checked(track))
        self.dataset.ratings[video, name] = Rating(
            frozenset(map(name_key, filter(None, people))),
            any(map(reviews.is_settlement, tracks)),
            frozenset(unexamined),
            checked if name in EXCLUSIVE else (),
        )

    def _chosen(self, versions: Versions) -> Versions:
        """Keep the labels and reviews of `data.format_options.annotator`, where there are any."""
        annotator, root = self.answers.annotator, self.dataset.root
        if not annotator or not versions:
            return versions
        chosen = dict(versions)
        was_found = False
        by_others: dict[str, None] = {}
        for (video, name), tracks in versions.items():
            own = _by_annotator(annotator, tracks, root)
            was_found |= bool(own)
            used = chosen[video, name] = _with_what_completes(own, tracks) if own else tracks
            if any(reviews.is_independent(track) and track not in own for track in used):
                by_others[video] = None
            if any(reviews.is_settlement(track) and track not in used for track in tracks):
                self.dataset.warn(
                    f"{root}: {video} has been settled, but data.format_options.annotator asks "
                    f"for the labels of {annotator}, so those are used",
                    track=name,
                )
        if not was_found:
            tracks = list(itertools.chain(*versions.values()))
            sources = dict.fromkeys(source_of(track.origin, root) for track in tracks)
            raise InputError(
                f"data.format_options.annotator: no labels are by {annotator!r}. There are labels "
                f"from {some(sources)}"
            )
        if by_others:
            self.dataset.warn(
                f"{root}: {annotator} has not labelled {some(by_others)}, so another annotator's "
                "labels are used there"
            )
        return chosen

    def _separate_parts(self, video: str, name: str, tracks: Sequence[Track]) -> list[Track]:
        """Return the tracks that label separate parts of a video. Others must say the same."""
        parts: list[Track] = []
        # Of two that agree, the one that claims to have seen less is the one that says so.
        for track in sorted(tracks, key=lambda track: length(track.stretches())):
            if any(agree(track.labels, other.labels) for other in parts):
                continue
            if clashing := [other for other in parts if _interleave(track, other)]:
                raise self._question(video, name, [*clashing, track])
            parts.append(track)
        return parts

    def _require_agreement(
        self, video: str, name: str, tracks: Sequence[Track], settled: Sequence[Stretch]
    ) -> None:
        """Raters must agree wherever two of them looked, unless that time has been settled."""
        raters = raters_of(self.dataset, video, tracks, name in EXCLUSIVE)
        for first, second in itertools.combinations(raters, 2):
            differing = differences(first, second).values()
            if any(lasting(without(stretches, settled)) for stretches in differing):
                raise self._question(video, name, [first.tracks[-1], second.tracks[-1]])

    def _question(self, video: str, name: str, tracks: Sequence[Track]) -> InputError:
        root, origins = self.dataset.root, sorted(track.origin for track in tracks)
        names = [origin.annotator or origin.sheet for origin in origins]
        are_named = all(names) and len(set(names)) == len(names)
        if are_named or len({origin.path for origin in origins}) < len(origins):
            cure = f"choose one with {' or '.join(setting('annotator', name) for name in names)}"
        else:
            files = (str(origin.path.relative_to(root)) for origin in origins)
            cure = f"leave one out with {' or '.join(map(self.answers.ignoring, files))}"
            cure += f", or choose by a word in their paths with {setting('annotator', 'WORD')}"
            if name not in EXCLUSIVE:
                cure += ". If they label different things, put their rows in one file"
            elif name == "phase" and not _share_a_class(tracks):
                cure += ". If one holds steps, name its column with --set data.columns.step=HEADER"
        sources = some(repr(source_of(origin, root)) for origin in origins)
        task = "" if name == "phase" else f" --task {plural(name)}"
        return InputError(
            f"{root}: {video} has different {plural(name)} from several annotators or files: "
            f"{sources}. Settle the differences with `spirit agreement {shlex.quote(str(root))}"
            f"{task} --settle FOLDER`, or {cure}"
        )


def _share_a_class(tracks: Sequence[Track]) -> bool:
    names = ({name_key(one.name) for one in track.intervals if one.name} for track in tracks)
    return bool(set.intersection(*names))


def _with_what_completes(own: Sequence[Track], tracks: Sequence[Track]) -> list[Track]:
    """Add to one annotator's tracks the tables that they revise, or the reviews of their tables."""
    others = [track for track in tracks if track not in own and not reviews.is_settlement(track)]
    if all(map(reviews.is_settlement, own)):
        return list(tracks)
    if not any(map(reviews.is_independent, own)):
        return [*own, *(track for track in others if not track.origin.is_review)]
    if not any(track.origin.is_review for track in own):
        return [*own, *(track for track in others if not reviews.is_independent(track))]
    return list(own)


def _with_class_lists(versions: Versions) -> Versions:
    """A table lists no classes, so it is taken to have looked for all that tables name."""
    named: dict[str, set[str]] = defaultdict(set)
    for (_, name), tracks in versions.items():
        if name not in EXCLUSIVE:
            named[name].update(*(by_class(t) for t in tracks if not t.origin.is_review))

    def with_list(name: str, track: Track) -> Track:
        if track.origin.is_review:
            return track
        stamp = track.origin.stamp._replace(classes=tuple(sorted(named[name])))
        return replace(track, origin=track.origin._replace(stamp=stamp))

    return {
        (video, name): [with_list(name, track) for track in tracks]
        for (video, name), tracks in versions.items()
    }


def agree(first: Track, second: Track) -> bool:
    """Whether both give each class the same time, however they cut it into intervals."""

    def edges(track: Track) -> list[tuple[str, float]]:
        return sorted(
            (key, edge)
            for key, own in by_class(track).items()
            for edge in itertools.chain(*own.stretches())
        )

    these, those = edges(first), edges(second)
    return len(these) == len(those) and all(
        this_class == that_class and abs(this_time - that_time) <= TOLERANCE
        for (this_class, this_time), (that_class, that_time) in zip(these, those, strict=True)
    )


def _with_other_classes(versions: Versions) -> Versions:
    """Join tables of the same videos that share no class, as one of tools and one of bleeding."""
    result: dict[tuple[str, str], list[Track]] = defaultdict(list)
    tables: dict[tuple[str, Origin], dict[str, Track]] = defaultdict(dict)
    for (video, name), tracks in versions.items():
        for track in tracks:
            if track.origin.is_review or track.origin.annotator or name in EXCLUSIVE:
                result[video, name].append(track)
            else:
                tables[name, track.origin][video] = track
    joined: dict[str, list[dict[str, Track]]] = defaultdict(list)
    for (name, _), table in tables.items():
        other = next((other for other in joined[name] if _complement(other, table)), None)
        if other is None:
            joined[name].append(table)
            continue
        for video, track in table.items():
            both = shared(track.stretches(), other[video].stretches())
            other[video] = (other[video] + track).inside(both)
    for name, distinct in joined.items():
        for table in distinct:
            for video, track in table.items():
                result[video, name].append(track)
    return result


def _complement(these: Mapping[str, Track], those: Mapping[str, Track]) -> bool:
    """Whether two tables, each with a track for each video, label different things."""
    if len(these) < 2 or these.keys() != those.keys():
        return False
    this, that = (next(iter(table.values())).origin.path for table in (these, those))
    is_a_version = this != that and this.stem == that.stem
    these_classes, those_classes = (
        {key for track in table.values() for key in by_class(track)} for table in (these, those)
    )
    return not is_a_version and not these_classes & those_classes


def _interleave(first: Track, second: Track) -> bool:
    """Whether each starts before the other ends."""
    these, those = first.labels.stretches(), second.labels.stretches()
    return bool(these and those) and these[0][0] < those[-1][1] and those[0][0] < these[-1][1]


def _by_annotator(annotator: str, tracks: Sequence[Track], root: Path) -> list[Track]:
    """Return the tracks that have this annotator or, failing that, this word in their source."""
    key = name_key(annotator)
    word = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    named = [track for track in tracks if name_key(track.origin.annotator) == key]
    return named or [t for t in tracks if word.search(name_key(source_of(t.origin, root)))]


def source_of(origin: Origin, root: Path) -> str:
    """Name a track by its file, its sheet and its annotator."""
    path = str(origin.path.relative_to(root))
    return ", ".join(filter(None, [path, origin.sheet, origin.annotator]))
