"""Making one track of all those that a video has. Labels that differ are never merged."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spirit.data.classes import name_key
from spirit.data.records import Dataset, plural
from spirit.data.stretches import length, shared
from spirit.data.tracks import Origin, Track
from spirit.errors import InputError, some
from spirit.importers import reviews
from spirit.importers.answers import Answers, setting
from spirit.importers.class_lists import by_class
from spirit.importers.label_file import EXCLUSIVE

# Times that differ by less are taken as one time, written with fewer decimals.
TOLERANCE = 0.01

# For a video and the name of a track, the track that each annotator, file or review gives.
Versions = Mapping[tuple[str, str], Sequence[Track]]


@dataclass
class Combiner:
    dataset: Dataset
    answers: Answers

    def one_each(self, versions: Versions) -> dict[tuple[str, str], Track]:
        """Return one version of each track: the annotator's, as reviews revise it."""
        combined = {}
        for (video, name), tracks in self._chosen(_with_other_classes(versions)).items():
            with self.dataset.collecting(video, name):
                own = [track for track in tracks if not track.origin.is_review]
                checked = [track for track in tracks if track.origin.is_review]
                labels = Track.of([], (own or checked)[0].origin)
                labels = sum(self._separate_parts(video, name, own), labels)
                self._require_agreement(video, name, checked)
                combined[video, name] = reviews.revised(labels, checked, name in EXCLUSIVE)
        return combined

    def _chosen(self, versions: Versions) -> Versions:
        """Keep the labels and reviews of `data.format_options.annotator`, where there are any."""
        annotator, root = self.answers.annotator, self.dataset.root
        if not annotator or not versions:
            return versions
        chosen: dict[tuple[str, str], list[Track]] = defaultdict(list)
        was_found = False
        lacking: dict[str, None] = {}
        for (video, name), tracks in versions.items():
            for is_review in (False, True):
                group = [track for track in tracks if track.origin.is_review == is_review]
                own = _by_annotator(annotator, group, root)
                chosen[video, name] += own or group
                was_found |= bool(own)
                if group and not own and not is_review:
                    lacking[video] = None
        if not was_found:
            tracks = list(itertools.chain(*versions.values()))
            sources = dict.fromkeys(_source(track.origin, root) for track in tracks)
            raise InputError(
                f"data.format_options.annotator: no labels are by {annotator!r}. There are labels "
                f"from {some(sources)}"
            )
        if lacking:
            self.dataset.warn(
                f"{root}: {annotator} has not labelled {some(lacking)}, so another annotator's "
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

    def _require_agreement(self, video: str, name: str, checked: Sequence[Track]) -> None:
        """Reviews must agree wherever two of them were checked."""
        for first, second in itertools.combinations(checked, 2):
            both = shared(reviews.checked(first), reviews.checked(second))
            if not agree(first.labels.inside(both), second.labels.inside(both)):
                raise self._question(video, name, [first, second])

    def _question(self, video: str, name: str, tracks: Sequence[Track]) -> InputError:
        root, origins = self.dataset.root, sorted(track.origin for track in tracks)
        if len({origin.path for origin in origins}) == len(origins):
            files = (str(origin.path.relative_to(root)) for origin in origins)
            cure = f"leave one out with {' or '.join(map(self.answers.ignoring, files))}"
            cure += f", or choose by a word in their paths with {setting('annotator', 'WORD')}"
            if name not in EXCLUSIVE:
                cure += ". If they label different things, put their rows in one file"
        else:
            names = (origin.annotator or origin.sheet for origin in origins)
            cure = f"choose with {' or '.join(setting('annotator', name) for name in names)}"
        sources = some(repr(_source(origin, root)) for origin in origins)
        return InputError(
            f"{root}: {video} has different {plural(name)} from several annotators or files: "
            f"{sources}. Keep one, or {cure}"
        )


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
    return named or [t for t in tracks if word.search(name_key(_source(t.origin, root)))]


def _source(origin: Origin, root: Path) -> str:
    path = str(origin.path.relative_to(root))
    return ", ".join(filter(None, [path, origin.sheet, origin.annotator]))
