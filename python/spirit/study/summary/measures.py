"""What is measured in each case: a class's time, its count and its first appearance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from spirit.data.labels.classes import name_key
from spirit.data.labels.stretches import Stretch, length, shared
from spirit.data.labels.tracks import Track
from spirit.data.records import Classes
from spirit.evaluation.metrics import Floats
from spirit.evaluation.tasks import Task
from spirit.study.summary.cases import ALL, Case, Exclusion

TOTAL = "(total)"
Kind = Literal["seconds", "count", "first"]
KINDS: tuple[Kind, ...] = ("seconds", "count", "first")


class Measure(NamedTuple):
    """One number for each case: of the class `name`, within a phase or in the whole case."""

    name: str
    within: str = ""
    kind: Kind = "seconds"


@dataclass(frozen=True)
class Summary:
    """A study's cases and their measures.

    Attributes:
        task: What is measured.
        within: The phases or steps within which it is also measured.
        by: The fact that the cases are grouped by. Without one, all are one group.
        columns: The facts that were asked for.
    """

    classes: Classes
    task: Task
    within: Task | None
    cases: Sequence[Case]
    exclusions: Sequence[Exclusion]
    by: str | None
    groups: dict[str, list[Case]]
    columns: Sequence[str]

    @cached_property
    def names(self) -> list[str]:
        return self.task.class_names(self.classes)

    @cached_property
    def phases(self) -> list[str]:
        return self.within.class_names(self.classes) if self.within else []

    @cached_property
    def measures(self) -> list[Measure]:
        """Those that are described and compared: each duration, and all kinds within each phase."""
        within = [
            Measure(name, phase, kind)
            for kind in KINDS
            for name in self.names
            for phase in self.phases
        ]
        return [*map(Measure, self.names), Measure(TOTAL), *within]

    @property
    def groups_and_all(self) -> dict[str, Sequence[Case]]:
        return {**self.groups, ALL: self.cases}

    def title(self, name: str) -> str:
        """Name a row or a panel. Classes that overlap do not add up to the total."""
        return "(case length)" if name == TOTAL and not self.task.is_exclusive else name

    def value(self, case: Case, measure: Measure) -> float:
        """Return NaN for a class that was not looked for, and for the first time of none."""
        return self._values[id(case)].get(measure, math.nan)

    def values(self, cases: Sequence[Case], measure: Measure) -> Floats:
        """Return a measure in those of the cases in which it is known."""
        values = np.array([self.value(case, measure) for case in cases])
        return values[~np.isnan(values)]

    @cached_property
    def _values(self) -> dict[int, dict[Measure, float]]:
        return {id(case): self._measured(case) for case in self.cases}

    def _measured(self, case: Case) -> dict[Measure, float]:
        track = case.tracks[self.task.track]
        examined = track.stretches()
        values = {Measure(TOTAL): length(examined)}
        periods = {"": examined}
        if self.within:
            periods |= stretches_by_class(case.tracks[self.within.track], self.phases)
        for name, stretches in stretches_by_class(track, self.names).items():
            if name_key(name) in case.unexamined:
                continue
            for phase, period in periods.items():
                pieces = shared(stretches, period)
                values[Measure(name, phase)] = length(pieces)
                values[Measure(name, phase, "count")] = len(pieces)
                if pieces:
                    values[Measure(name, phase, "first")] = pieces[0][0]
        return values


def stretches_by_class(track: Track, names: Sequence[str]) -> dict[str, list[Stretch]]:
    return {name: track.where(track.ids == id).stretches() for id, name in enumerate(names)}
