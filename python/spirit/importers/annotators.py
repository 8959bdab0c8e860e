"""Making one labelling of all that a video's track has. Labels that differ are never merged."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spirit.data.classes import name_key
from spirit.data.records import Dataset, plural
from spirit.data.stretches import length, shared
from spirit.errors import InputError, some
from spirit.importers import reviews
from spirit.importers.answers import Answers, setting
from spirit.importers.spans import (
    EXCLUSIVE,
    Labelling,
    Span,
    agree,
    by_class,
    covered,
    inside,
)


@dataclass
class Combiner:
    dataset: Dataset
    answers: Answers

    def one_each(self, labellings: Sequence[Labelling]) -> list[Labelling]:
        """Return a labelling for each video and track: the annotator's, as reviews revise it."""
        rivals = defaultdict(list)
        for labelling in self._chosen(_with_other_classes(labellings)):
            rivals[labelling.video, labelling.track].append(labelling)
        combined = []
        for (video, track), own in rivals.items():
            with self.dataset.collecting(video, track):
                labels = self._labels([one for one in own if not one.is_review])
                checked = self._reviews([one for one in own if one.is_review])
                spans = reviews.revised(labels, checked, track in EXCLUSIVE)
                combined.append(replace(min(own, key=lambda one: one.is_review), spans=spans))
        return combined

    def _chosen(self, labellings: Sequence[Labelling]) -> list[Labelling]:
        """Keep the annotator's labels and reviews, where there are any."""
        annotator, root = self.answers.annotator, self.dataset.root
        if not annotator or not labellings:
            return list(labellings)
        groups = defaultdict(list)
        for labelling in labellings:
            groups[labelling.video, labelling.track, labelling.is_review].append(labelling)
        chosen = {key: _by(annotator, group, root) for key, group in groups.items()}
        if not any(chosen.values()):
            sources = dict.fromkeys(_source(one, root) for one in labellings)
            raise InputError(
                f"data.format_options.annotator: no labels are by {annotator!r}; there are "
                f"{some(sources)}"
            )
        if others := [key[0] for key, own in chosen.items() if not own and not key[2]]:
            videos = some(dict.fromkeys(others))
            self.dataset.warn(f"{root}: {videos} have no labels by {annotator}, and take another's")
        return [one for key, group in groups.items() for one in chosen[key] or group]

    def _labels(self, rivals: Sequence[Labelling]) -> list[Span]:
        """Join labellings of separate parts of a video. Others must say the same."""
        kept: list[Labelling] = []
        # Of two that agree, the one that claims to have seen less is the one that says so.
        for rival in sorted(rivals, key=lambda one: length(covered(one.spans))):
            if any(agree(_by_people(rival), _by_people(other)) for other in kept):
                continue
            if clashing := [other for other in kept if _interleave(rival, other)]:
                raise self._question([*clashing, rival])
            kept.append(rival)
        return [span for labelling in kept for span in labelling.spans]

    def _reviews(self, rivals: Sequence[Labelling]) -> list[list[Span]]:
        """Reviews must agree wherever two of them were checked."""
        for first, second in itertools.combinations(rivals, 2):
            both = shared(reviews.checked(first.spans), reviews.checked(second.spans))
            if not agree(inside(_by_people(first), both), inside(_by_people(second), both)):
                raise self._question([first, second])
        return [review.spans for review in rivals]

    def _question(self, rivals: Sequence[Labelling]) -> InputError:
        root, first = self.dataset.root, rivals[0]
        rivals = sorted(rivals, key=lambda one: one.origin)
        if len({one.path for one in rivals}) == len(rivals):
            answers = (self.answers.ignoring(str(one.path.relative_to(root))) for one in rivals)
            cure = f"leave one out with {' or '.join(answers)}"
            cure += f", or choose by a word in their paths with {setting('annotator', 'WORD')}"
            if first.track not in EXCLUSIVE:
                cure += ". If they label different things, put their rows in one file"
        else:
            names = (one.annotator or one.sheet for one in rivals)
            cure = f"choose with {' or '.join(setting('annotator', name) for name in names)}"
        return InputError(
            f"{root}: {first.video} has different {plural(first.track)} from several annotators "
            f"or files: {some(repr(_source(one, root)) for one in rivals)}. Keep one, or {cure}"
        )


def _with_other_classes(labellings: Sequence[Labelling]) -> list[Labelling]:
    """Join tables of the same videos that share no class, as one of tools and one of bleeding."""
    tables: dict[tuple, dict[str, Labelling]] = defaultdict(dict)
    result = []
    for one in labellings:
        if one.is_review or one.track in EXCLUSIVE or one.annotator:
            result.append(one)
        else:
            tables[one.track, one.origin][one.video] = one
    joined: list[dict[str, Labelling]] = []
    for table in tables.values():
        if not (other := next((t for t in joined if _complement(t, table)), None)):
            joined.append(table)
            continue
        for video, one in table.items():
            both = shared(covered(one.spans), covered(other[video].spans))
            other[video] = replace(other[video], spans=inside(other[video].spans + one.spans, both))
    return result + [one for table in joined for one in table.values()]


def _complement(these: dict[str, Labelling], those: dict[str, Labelling]) -> bool:
    if len(these) < 2 or these.keys() != those.keys():
        return False
    this, that = next(iter(these.values())), next(iter(those.values()))
    is_a_version = this.path != that.path and this.path.stem == that.path.stem
    first, second = (by_class(s for one in t.values() for s in one.spans) for t in (these, those))
    return this.track == that.track and not is_a_version and not first.keys() & second.keys()


def _by_people(labelling: Labelling) -> list[Span]:
    return [span for span in labelling.spans if span.maker != "model"]


def _interleave(first: Labelling, second: Labelling) -> bool:
    """Whether each starts before the other ends."""
    these, those = covered(_by_people(first)), covered(_by_people(second))
    return bool(these and those) and these[0][0] < those[-1][1] and those[0][0] < these[-1][1]


def _by(annotator: str, labellings: Iterable[Labelling], root: Path) -> list[Labelling]:
    """Return those that have this annotator or, failing that, this word in their source."""
    key = name_key(annotator)
    word = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    named = [one for one in labellings if name_key(one.annotator) == key]
    return named or [one for one in labellings if word.search(name_key(_source(one, root)))]


def _source(labelling: Labelling, root: Path) -> str:
    path = str(labelling.path.relative_to(root))
    return ", ".join(filter(None, [path, labelling.sheet, labelling.annotator]))
