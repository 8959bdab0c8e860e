"""Choosing among several sets of labels for one video. They are never merged."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from spirit.datasets.annotations.intervals import Track
from spirit.datasets.annotations.reviews import BY_REVIEWER
from spirit.datasets.classes import name_key
from spirit.datasets.records import Dataset
from spirit.errors import InputError, some

KEY = "data.format_options.annotator"
TEXT = (".csv", ".tsv", ".txt")


def one_each(dataset: Dataset, tracks: Iterable[Track], annotator: str | None) -> list[Track]:
    """Keep one track for each video and kind of label: the only one, or the annotator's.

    A review that someone worked on comes before other labels, and one that nobody did after them.
    """
    rivals = defaultdict(list)
    for track in tracks:
        rivals[track.video, track.kind].append(track)
    kept, by_others = [], []
    for (video, kind), rival_tracks in rivals.items():
        candidates = _after_reviews(dataset, rival_tracks)
        chosen = _by(annotator, candidates, dataset.root) if annotator else []
        if annotator and not chosen and not candidates[0].sources:
            by_others.append(video)
        chosen = chosen or candidates
        if all(_content(track) == _content(chosen[0]) for track in chosen[1:]):
            kept.append(chosen[0])
        elif len(tables := [track for track in chosen if track.path.suffix.lower() in TEXT]) == 1:
            # Such a table was usually converted from the exports, and then corrected.
            kept.append(tables[0])
            unread = some(_source(t, dataset.root) for t in chosen if t is not tables[0])
            dataset.warn(
                f"{tables[0].path}: gives the {kind}s of {video}, and {unread} gives others, which "
                f"are not read. To choose those: --set {KEY}=NAME"
            )
        else:
            names = some(repr(_source(track, dataset.root)) for track in chosen)
            dataset.error(
                f"{dataset.root}: {video} has different {kind}s from several annotators or files: "
                f"{names}. Keep one, or choose with --set {KEY}=NAME",
                video,
            )
    if rivals and len(by_others) == len(rivals):
        sources = (_source(track, dataset.root) for tracks in rivals.values() for track in tracks)
        raise InputError(
            f"{KEY}: no labels are by {annotator!r}; there are {some(dict.fromkeys(sources))}"
        )
    if by_others:
        others = some(dict.fromkeys(by_others))
        dataset.warn(f"{dataset.root}: {others} have no labels by {annotator}, and take another's")
    return kept


def _after_reviews(dataset: Dataset, tracks: list[Track]) -> list[Track]:
    """Set aside the labels that a review revises, or the reviews that revise nothing."""
    revised = [track for track in tracks if track.sources & BY_REVIEWER]
    kept = revised or [track for track in tracks if not track.sources] or tracks
    if aside := [t for t in tracks if t not in kept and _content(t) != _content(kept[0])]:
        video, kind = kept[0].video, kept[0].kind
        read, unread = (some(_source(t, dataset.root) for t in group) for group in (kept, aside))
        cause = "a review takes the place of" if revised else "nothing was corrected in"
        dataset.warn(
            f"{dataset.root}: the {kind}s of {video} are from {read}, since {cause} {unread}"
        )
    return kept


def _by(annotator: str, tracks: list[Track], root: Path) -> list[Track]:
    """Return the tracks that have this annotator or, failing that, this word in their source."""
    key = name_key(annotator)
    word = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    named = [track for track in tracks if name_key(track.annotator) == key]
    return named or [track for track in tracks if word.search(name_key(_source(track, root)))]


def _source(track: Track, root: Path) -> str:
    return ", ".join(
        filter(None, [str(track.path.relative_to(root)), track.sheet, track.annotator])
    )


def _content(track: Track) -> list[tuple[int, int, str]]:
    spans = [(i.first, i.stop, name_key(",".join(i.label))) for i in track.intervals]
    return sorted(span for span in spans if span[0] < span[1])
