"""The plan of a run: its stages, each with only the settings that it reads.

Each objective declares what it reads. Three things follow from that alone: what a stage is given,
what the run's `config.toml` lists, and which of the user's settings are reported as ignored.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from spirit.config.mistakes import ignored_notice, is_under
from spirit.config.plugins import is_code
from spirit.config.plugins.registries import OBJECTIVES
from spirit.config.recipes import chooses_stages, unused_short_keys
from spirit.config.schema import Config, Stage
from spirit.config.settings import Settings, settings_of, to_toml, validate
from spirit.config.stages import stage_config, stage_settings
from spirit.config.sweeps import Variant
from spirit.evaluation.tasks import task_named

if TYPE_CHECKING:
    from spirit.training.objectives.base import Objective

# The tables that only some objectives read, each with the reason that it is otherwise ignored.
_UNREAD = {
    "model": "the model in train.init is kept as it is",
    "train": "neither the backbone nor the head is trained by gradient steps",
    "sequence": "no sequence model is trained",
    "distill": "there is no distillation (see distill.enabled)",
    "adapt": "adapt.method is not 'unsupervised'",
}


@dataclass(frozen=True)
class PlannedStage:
    """One step of a run.

    Attributes:
        config: The settings that it reads, with all others at their defaults, and itself as the
            only stage.
        objective: What it minimises.
        unused: The keys and tables that its objective leaves without effect, with the reasons.
        always_read: The keys that a user's objective is given, whatever it declares.
    """

    config: Config
    objective: type[Objective]
    unused: tuple[tuple[str, str], ...]
    always_read: frozenset[str]

    @classmethod
    def resolve(cls, whole: Config, stage: Stage) -> PlannedStage:
        objective, settings = OBJECTIVES.find(stage.objective), stage_settings(whole, stage)
        full = stage_config(whole, stage).model_copy(update={"stages": [stage]})
        always_read = frozenset(settings if is_code(stage.objective) else ())
        planned = cls(full, objective, tuple(objective.unused_settings(full)), always_read)
        # Even where no prediction depends on the seed, the layers that stay untrained do.
        read = {k: v for k, v in settings.items() if k == "train.seed" or not planned.ignores(k)}
        config = validate(read, f"stages.{stage.name}").model_copy(update={"stages": [stage]})
        return replace(planned, config=config)

    @property
    def definition(self) -> Stage:
        """Its entry in `[[stages]]`, with its start, its teachers and its options."""
        return self.config.stages[0]

    @property
    def name(self) -> str:
        return self.definition.name

    @cached_property
    def values(self) -> Settings:
        return settings_of(self.config)

    @property
    def default_loss(self) -> str | None:
        """The loss that it minimises because the settings name none, if that is so."""
        config = self.config
        if self.objective.on_top:
            is_open = not (
                config.sequence.loss or config.train.loss or self.ignores("sequence.loss")
            )
            return "unweighted cross-entropy" if is_open else None
        if config.train.loss or self.ignores("train.loss"):
            return None
        return task_named(config.task).loss

    def ignores(self, key: str) -> str | None:
        """Return the reason that a key has no effect on this stage, or None if it has one."""
        if key in self.always_read:
            return None
        if reason := _reason_for(key, self.unused):
            return reason
        return None if key.startswith(self.objective.reads) else _UNREAD.get(key.partition(".")[0])


@dataclass(frozen=True)
class Plan:
    """What one run will do. It is resolved on first use, since its objectives import torch."""

    variant: Variant

    @property
    def config(self) -> Config:
        """The settings of the whole run, such as its dataset."""
        return self.variant.config

    @property
    def folder(self) -> str:
        return self.variant.folder

    @cached_property
    def stages(self) -> tuple[PlannedStage, ...]:
        return tuple(PlannedStage.resolve(self.config, stage) for stage in self.config.stages)

    @cached_property
    def _values(self) -> Settings:
        return settings_of(self.config)

    def uses(self, key: str) -> bool:
        """Whether any stage runs with this key of the config, at the value that it has there."""
        stages, inner = self._stages_under(key)
        if key.partition(".")[0] == "stages":
            return not any(stage.ignores(inner) for stage in stages)
        return any(
            not stage.ignores(key) and stage.values.get(key) == self._values.get(key)
            for stage in stages
        )

    @cached_property
    def settings(self) -> Settings:
        """The settings that the run uses, without empty lists and tables or a default runtime."""
        defaults = settings_of(Config(stages=[Stage(name=stage.name) for stage in self.stages]))

        def says_nothing(key: str, value: object) -> bool:
            minor_keys = ("runtime.", "cache.", "data.steps")
            is_minor = key.startswith(minor_keys) or key.endswith(".reuse")
            return value == defaults.get(key) and (is_minor or value in ({}, []))

        return {
            key: value
            for key, value in self._values.items()
            if self.uses(key) and not says_nothing(key, value)
        }

    def to_toml(self, leave_out: Collection[str] = ()) -> str:
        """Write the run's `config.toml`, from which the same plan is resolved again."""
        listed = {key: value for key, value in self.settings.items() if key not in leave_out}
        if seed := self.config.train.seed:
            listed["train.seed"] = seed
        # As a key, it would differ from the config that the run may be resumed with.
        losses = [
            f"# The stage {stage.name!r} uses the default loss: {stage.default_loss}.\n"
            for stage in self.stages
            if stage.default_loss
        ]
        return "".join(losses) + to_toml(listed)

    def ignores(self, key: str) -> str | None:
        """Return the reason that a key, as the user wrote it, has no effect, or else None."""
        given = self.variant.given
        if reason := _reason_for(key, unused_short_keys(self.config, given)):
            return reason
        if chooses_stages(key, given.get(key)):
            return None
        stages, inner = self._stages_under(key)
        reasons = []
        for stage in stages:
            own_key = f"stages.{stage.name}.{key}"
            is_replaced = own_key in given and given[own_key] != given.get(key)
            reason = f"{own_key} takes its place" if is_replaced else stage.ignores(inner)
            if not reason:
                return None
            reasons.append(reason)
        # A stage that reads the key's table has a closer reason than one that does not.
        return min(reasons, key=lambda reason: reason in _UNREAD.values())

    def notices(self) -> list[str]:
        """Name the settings that the user wrote and that have no effect, with the reasons."""
        keys = defaultdict(list)
        for key, value in self.variant.given.items():
            if key in self.variant.origins and value != {} and (reason := self.ignores(key)):
                keys[reason].append(key)
        return [ignored_notice(named, reason) for reason, named in keys.items()]

    def _stages_under(self, key: str) -> tuple[tuple[PlannedStage, ...], str]:
        """Return the stages that a key is for, and the key as they know it."""
        for stage in self.stages:
            inner = key.removeprefix(f"stages.{stage.name}.")
            if inner != key:
                return (stage,), inner
        return self.stages, key


def _reason_for(key: str, reasons: Iterable[tuple[str, str]]) -> str | None:
    """Return the reason for a key, or for a table that holds it."""
    return next((reason for name, reason in reasons if is_under(key, name)), None)
