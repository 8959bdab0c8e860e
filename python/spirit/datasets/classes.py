"""Class lists: the published ones, their form in files, and when two names are the same."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.datasets.records import MAX_CLASSES, Classes
from spirit.errors import InputError
from spirit.files import read_json
from spirit.loader import Ontology

PUBLISHED = Path(__file__).parent / "published"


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
    """Read any of `phases`, `events`, and `triplets` with `instruments`, `verbs`, `targets`."""
    keys = ("instruments", "verbs", "targets", "triplets", "phases", "events")
    *parts, triplets, phases, events = values = [lists.get(key) or [] for key in keys]
    for key, value in zip(keys, values, strict=True):
        if not isinstance(value, list) or len(value) > MAX_CLASSES:
            raise InputError(f"{source}: {key} must be a list of at most {MAX_CLASSES} classes")
        if key != "triplets" and not all(isinstance(name, str) for name in value):
            raise InputError(f"{source}: {key} must be a list of names")
        if key != "triplets" and len({name_key(name) for name in value}) < len(value):
            raise InputError(f"{source}: {key} holds a class twice")
    if not (triplets or phases or events):
        raise InputError(f"{source}: lists no triplets, phases or events")
    instruments, verbs, targets = ([tidy(name) for name in part] for part in parts)
    try:
        ontology = Ontology(instruments, verbs, targets, triplets) if triplets else None
    except (ValueError, TypeError) as error:
        raise InputError(f"{source}: {error}") from None
    return Classes(ontology, tuple(map(tidy, phases)), tuple(map(tidy, events)))


def to_lists(classes: Classes) -> dict[str, Any]:
    lists: dict[str, Any] = {"phases": list(classes.phases)}
    if classes.ontology:
        for key in ("instruments", "verbs", "targets"):
            lists[key] = list(getattr(classes.ontology, key))
        lists["triplets"] = [list(ids) for ids in classes.ontology.triplets]
    if classes.events:
        lists["events"] = list(classes.events)
    return lists


def read_classes(path: Path) -> Classes:
    return from_lists(read_json(path, limit_mb=4), path)


@cache
def published(name: str) -> Classes:
    """Return the classes of `cholect50` or `multibypass`."""
    return read_classes(PUBLISHED / f"{name}.json")
