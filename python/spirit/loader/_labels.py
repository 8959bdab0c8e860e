"""Ontologies and per-frame targets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import integers
from ._extension import native

LEVELS = ("i", "v", "t", "iv", "it", "ivt")


@dataclass(frozen=True, init=False)
class Ontology:
    """Class names in id order, and the valid triplets.

    A triplet is given as three ids, three names, or `"instrument,verb,target"`. The label levels
    are `i`, `v`, `t`, `iv`, `it` and `ivt`; pair levels hold the valid pairs, sorted by ids.
    """

    instruments: tuple[str, ...]
    verbs: tuple[str, ...]
    targets: tuple[str, ...]
    triplets: tuple[tuple[int, ...], ...]

    def __init__(
        self,
        instruments: Iterable[str],
        verbs: Iterable[str],
        targets: Iterable[str],
        triplets: Iterable[str | Sequence[int] | Sequence[str]],
    ) -> None:
        names = [tuple(instruments), tuple(verbs), tuple(targets)]
        lookup: list[dict[object, int]] = [
            {key: k for k, name in enumerate(part) for key in (k, name)} for part in names
        ]
        resolved = []
        for triplet in triplets:
            parts = [p.strip() for p in triplet.split(",")] if isinstance(triplet, str) else triplet
            if len(parts) != 3 or any(p not in ids for p, ids in zip(parts, lookup, strict=True)):
                raise ValueError(f"triplet {triplet!r} is not a known instrument, verb and target")
            resolved.append(tuple(ids[p] for p, ids in zip(parts, lookup, strict=True)))
        for field, values in zip(self.__dataclass_fields__, [*names, tuple(resolved)], strict=True):
            if not values or len(set(values)) != len(values):
                raise ValueError(f"{field} must not be empty or hold a class twice")
            object.__setattr__(self, field, values)

    def classes(self, level: str) -> list[tuple[int, ...]]:
        """Return a level's classes in order, each as the ids of its components."""
        if level not in LEVELS:
            raise ValueError(f"level must be one of {', '.join(LEVELS)}, not {level!r}")
        if len(level) == 1:
            return [(k,) for k in range(len(self._parts[level]))]
        members = self._members(level)
        return members if level == "ivt" else sorted(set(members))

    def names(self, level: str) -> list[str]:
        """Return a level's class names in order, such as `"grasper,retract"`."""
        return [
            ",".join(self._parts[part][k] for part, k in zip(level, ids, strict=True))
            for ids in self.classes(level)
        ]

    def class_of(self, level: str) -> NDArray[np.int64]:
        """Return, for each triplet, its class at a level."""
        place = {ids: k for k, ids in enumerate(self.classes(level))}
        return np.array([place[ids] for ids in self._members(level)], np.int64)

    def _members(self, level: str) -> list[tuple[int, ...]]:
        return [tuple(triplet["ivt".index(part)] for part in level) for triplet in self.triplets]

    @cached_property
    def _parts(self) -> dict[str, tuple[str, ...]]:
        return {"i": self.instruments, "v": self.verbs, "t": self.targets}


class Labels:
    """One source's labelled frames and their targets.

    Args:
        numbers: The labelled frames' numbers, in any order. Without them, each target is one row
            that stands for every frame of the source, and `triplets` is one list of ids.
        triplets: For each labelled frame its triplet ids, possibly none. With `ontology`, they
            become the uint8 [B, C] levels `i`, `v`, `t`, `iv`, `it` and `ivt` of a batch.
        ontology: What the triplet ids mean.
        **targets: Numeric arrays with one row per labelled frame, which pass through by row. A
            single number stands for every row.
    """

    def __init__(
        self,
        numbers: ArrayLike | None = None,
        *,
        triplets: Sequence[Any] | None = None,
        ontology: Ontology | None = None,
        **targets: ArrayLike,
    ) -> None:
        arrays = {name: np.asarray(rows) for name, rows in targets.items()}
        if numbers is None:
            arrays = {name: row[None] for name, row in arrays.items()}
            triplets = None if triplets is None else [triplets]
        given = integers([0] if numbers is None else numbers, "numbers")
        self._order = order = np.argsort(given, kind="stable")
        self._numbers = None if numbers is None else given[order]
        twice = given[order][1:][np.diff(given[order]) == 0]
        if twice.size:
            raise ValueError(f"frame {twice[0]} is labelled twice")
        if (triplets is None) != (ontology is None):
            raise ValueError("triplets and ontology go together")
        for name, rows in arrays.items():
            arrays[name] = rows = rows if rows.ndim else rows.repeat(len(given))
            if rows.dtype.kind not in "biuf" or rows.shape[:1] != given.shape:
                raise ValueError(
                    f"{name} must be numeric, with a row for each of {len(given)} frames. For one "
                    f"row that stands for a whole source, give Labels({name}=ROW)"
                )
        if triplets is not None and len(triplets) != len(given):
            raise ValueError(f"triplets must have a list for each of {len(given)} frames")
        self._ontology = ontology
        self._triplets = None if triplets is None else [list(triplets[k]) for k in order]
        self._targets = {name: np.ascontiguousarray(rows[order]) for name, rows in arrays.items()}

    def _layout(self) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
        """Return each target's type and row shape."""
        layout = {name: (rows.dtype, rows.shape[1:]) for name, rows in self._targets.items()}
        if self._ontology:
            for level in LEVELS:
                layout[level] = (np.dtype(np.uint8), (len(self._ontology.classes(level)),))
        return layout

    def _build(self) -> native.Labels:
        rows = [
            (name, int(np.prod(rows.shape[1:])) * rows.itemsize, rows.reshape(-1).view(np.uint8))
            for name, rows in self._targets.items()
        ]
        if self._ontology is None or self._triplets is None:
            return native.Labels(self._numbers, None, rows)
        counts = [len(self._ontology.classes(level)) for level in "ivt"]
        triplets = (counts, self._ontology.triplets, self._triplets)
        return native.Labels(self._numbers, triplets, rows)
