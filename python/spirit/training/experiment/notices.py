"""Notices of settings that no stage will read. Each part declares what it reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from spirit.config.recipes.heads import PAPER_HEADS, short_keys
from spirit.config.recipes.usual import ignored
from spirit.config.schema import HEAD_KEYS, Config, Model, Stage
from spirit.config.settings import Settings, settings_of
from spirit.config.stages import stage_config
from spirit.config.sweeps import Variant
from spirit.data.records import Classes
from spirit.errors import log
from spirit.training.objectives.base import objective_of

# The tables that only some objectives read, and what is said if no stage does.
UNREAD = {
    "model": "no stage builds a model",
    "train": "no stage trains on clips",
    "sequence": "no stage has a sequence model",
    "distill": "no stage distils",
    "adapt": "no stage adapts without labels",
}
# These choose the stages.
SWITCHES = ("distill.enabled", "distill.teacher", "adapt.method")


def notice_unread(variant: Variant, classes: Classes) -> None:
    for reason, names in unread_settings(variant, classes).items():
        log.warning("No effect, as %s: %s", reason, ", ".join(names))


def unread_settings(variant: Variant, classes: Classes) -> dict[str, list[str]]:
    """Return the settings that the user made and that have no effect, by the reason."""
    config, given = variant.config, variant.given
    by_recipe = list(ignored(config, has_stages=bool(given.get("stages"))))
    by_stage = {s.name: _unread_by(s, config, classes, given) for s in config.stages}
    keys = defaultdict(list)
    for key in _made(given):
        reasons = [unread.get(key) for unread in by_stage.values()]
        if key.startswith("stages."):
            reasons = [by_stage[key.split(".")[1]].get(key)]
        if reason := _first_match(key, by_recipe):
            keys[reason].append(key)
        elif all(reasons):
            # The last stage that reads the key's table has the closest reason.
            closest = [reason for reason in reasons if reason not in UNREAD.values()] or reasons
            keys[str(closest[-1])].append(key)
    return keys


def _made(given: Settings) -> list[str]:
    """A config that was written out in full, as a run's is, lists defaults that nobody chose."""
    defaults = {key: value for key, value in settings_of(Config()).items() if value != {}}
    is_full = defaults.keys() <= given.keys()
    return [
        key
        for key, value in given.items()
        if key not in SWITCHES or value
        if value != {} and not (is_full and value == defaults.get(key))
    ]


def _unread_by(stage: Stage, whole: Config, classes: Classes, given: Settings) -> dict[str, str]:
    config, objective, own = (
        stage_config(whole, stage),
        objective_of(stage),
        f"stages.{stage.name}.",
    )
    ignores, head = list(objective.ignores(config, classes)), config.model.head
    for key in {f"model.{name}" for name in HEAD_KEYS} - {*short_keys(head)}:
        ignores.append((key, f"the head is {head}, whose options go in model.head_options"))
    if given.get("model.head") in PAPER_HEADS.keys() - {whole.model.head, Model().head}:
        ignores.append(("model.head", f"{config.task} take the head {head} in its place"))
    unread = {}
    for written in given:
        key = written.removeprefix(own)
        # Any stage that takes steps takes its own keys of `[train]`.
        reads = objective.reads + ("train.",) * (written != key and objective.on_top)
        chooses_stages = key in SWITCHES or (key, given[written]) == ("sequence.model", "none")
        if not (key.startswith(reads) or chooses_stages) and key.split(".")[0] in UNREAD:
            unread[written] = UNREAD[key.split(".")[0]]
        elif own + written in given:
            unread[written] = "the stages set their own (see --set stages.NAME.KEY=VALUE)"
        elif reason := _first_match(key, ignores):
            unread[written] = reason
    return unread


def _first_match(key: str, reasons: Iterable[tuple[str, str]]) -> str | None:
    """Return the reason for a key, or for a table that holds it."""
    return next((why for name, why in reasons if f"{key}.".startswith(f"{name}.")), None)
