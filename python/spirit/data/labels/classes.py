"""Class lists: the published ones, their form in files, and when two names are the same."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.records import MAX_CLASSES, PLURALS, Classes, Dataset, plural
from spirit.errors import InputError
from spirit.loader import Ontology
from spirit.storage.files import read_json

PUBLISHED = Path(__file__).parents[1] / "published"
_PARTS = ("instruments", "verbs", "targets")


def tidy(text: str) -> str:
    """Drop stray spaces, and write accents one way."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=1 << 16)
def name_key(name: str) -> str:
    """Return what is left of a name without case, stray spaces, and accents on Latin letters."""
    decomposed = unicodedata.normalize("NFKD", tidy(name).casefold())
    return re.sub(r"(?<=[a-z])[\u0300-\u036f]+| (?=,)|(?<=,) ", "", decomposed)


def component_names(ontology: Ontology) -> list[str]:
    """List the instruments, verbs and targets, each with its level, as in `v:grasp`."""
    return [f"{level}:{name}" for level in "ivt" for name in ontology.names(level)]


def null_triplets(ontology: Ontology) -> NDArray[np.bool_]:
    """Mark the triplets that only say that an instrument is in view."""
    idle = [name_key(verb) in ("null", "null_verb", "null verb") for verb in ontology.verbs]
    return np.array(idle)[ontology.class_of("v")]


def from_lists(lists: Mapping[str, Any], source: object) -> Classes:
    """Read `triplets` with `instruments`, `verbs` and `targets`, and any other track's list."""
    tracks = [
        key
        for key, value in lists.items()
        if key in PLURALS.values() or (isinstance(value, list) and set(map(type, value)) == {str})
    ]
    found = {key: lists.get(key) or [] for key in (*_PARTS, "triplets", *tracks)}
    for key, value in found.items():
        if not isinstance(value, list) or len(value) > MAX_CLASSES:
            raise InputError(f"{source}: {key} must be a list of at most {MAX_CLASSES} classes")
        if key != "triplets" and not all(isinstance(name, str) for name in value):
            raise InputError(f"{source}: {key} must be a list of names")
        if key != "triplets" and len({name_key(name) for name in value}) < len(value):
            raise InputError(f"{source}: {key} holds a class twice")
    instruments, verbs, targets = ([tidy(name) for name in found.pop(part)] for part in _PARTS)
    if not any(found.values()):
        raise InputError(f"{source}: lists no triplets, phases or events")
    triplets = found.pop("triplets")
    try:
        ontology = Ontology(instruments, verbs, targets, triplets) if triplets else None
    except (ValueError, TypeError) as error:
        raise InputError(f"{source}: {error}") from None
    return Classes(ontology, **{key: list(map(tidy, names)) for key, names in found.items()})


def to_lists(classes: Classes) -> dict[str, Any]:
    lists: dict[str, Any] = {"phases": []}
    if classes.ontology:
        lists |= {key: list(getattr(classes.ontology, key)) for key in _PARTS}
        lists["triplets"] = [list(ids) for ids in classes.ontology.triplets]
    return lists | {plural(track): list(names) for track, names in classes.lists.items()}


def difference(a: Classes, b: Classes, track: str) -> str | None:
    """Describe the first difference between two lists of a track's classes, if they have one."""
    lists = [(a.names(track), b.names(track))]
    if track == "triplet" and a.ontology and b.ontology:
        lists += [(getattr(a.ontology, part), getattr(b.ontology, part)) for part in _PARTS]
    for first, second in lists:
        if len(first) != len(second):
            return f"{len(first)} classes against {len(second)}"
        for k, (one, other) in enumerate(zip(first, second, strict=True)):
            if name_key(one) != name_key(other):
                return f"id {k} is {one!r} against {other!r}"
    return None


def take_order(dataset: Dataset, stored: Classes) -> None:
    """Number the classes as a stored run does, where it has the same ones in another order."""
    for track, names in dataset.classes.lists.items():
        places = {name_key(name): id for id, name in enumerate(stored.names(track))}
        if dataset.has_class_lists or places.keys() != set(map(name_key, names)):
            continue
        ids = np.array([places[name_key(name)] for name in names])
        lists = {**dataset.classes.lists, track: stored.names(track)}
        dataset.classes = Classes(dataset.classes.ontology, **lists)
        for id, video in dataset.labelled_for(track).videos.items():
            tracks = {**video.tracks, track: video.tracks[track].renumbered(ids)}
            dataset.videos[id] = replace(video, tracks=tracks)


def read_classes(path: Path) -> Classes:
    return from_lists(read_json(path, limit_mb=4), path)


@cache
def published(name: str) -> Classes:
    """Return the classes of `cholect50` or `multibypass`."""
    return read_classes(PUBLISHED / f"{name}.json")
