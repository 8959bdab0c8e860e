"""The metrics and the choices of protocol that phases and steps have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from spirit.data.labels.classes import name_key
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.pairs import Pair
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Rules, require_background
from spirit.evaluation.tasks.phases.metrics import phase_results


class ScoredAsPhases:
    """Mixed into a task, before `Task`."""

    name: ClassVar[str]
    track: ClassVar[str]

    def check_rules(self, rules: Rules) -> None:
        if rules.starter_kit or not rules.nulls:
            raise InputError(
                f"--protocol and --no-nulls are for triplets, and these are {self.name}"
            )

    def results(
        self, pairs: Sequence[Pair], classes: Classes, rules: Rules, train_counts: Sequence[int]
    ) -> Results:
        require_background(rules.background, classes)
        names, background = classes.names(self.track), set(map(name_key, rules.background))
        results = phase_results(
            [pair.with_phases_from(self.track) for pair in pairs],
            names,
            tolerance=rules.tolerance,
            background=[id for id, name in enumerate(names) if name_key(name) in background],
            train_counts=train_counts,
            track=self.track,
        )
        results["protocol"]["task"] = self.name
        return results
