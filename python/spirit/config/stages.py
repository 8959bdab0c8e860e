"""The config of one stage: the run's, with the stage's own keys on top."""

from __future__ import annotations

from spirit.config.plugins.registries import HIDDEN_MARKOV_MODELS
from spirit.config.schema import CLIP_KEYS, Config, Stage
from spirit.config.settings import Settings, flatten, overlay, validate
from spirit.errors import InputError

_SECTIONS = {"data", "model", "train", "distill", "sequence"}
_OWN_CLIP = [key for key in CLIP_KEYS if key != "label_fps"]


def stage_settings(stage: Stage) -> Settings:
    """Return the dotted keys that a stage sets for itself."""
    tables = stage.model_dump(include=_SECTIONS)
    return flatten({section: table for section, table in tables.items() if table})


def stage_config(config: Config, stage: Stage) -> Config:
    if not (settings := stage_settings(stage)):
        return config
    if others := [key for key in stage.data if key not in _OWN_CLIP]:
        raise InputError(
            f"stages.{stage.name}.data.{others[0]}: all stages have the same videos; a stage may "
            f"set {', '.join(_OWN_CLIP)}"
        )
    tables = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    shared = flatten(tables | {"stages": []})
    if config.model.frozen_blocks_of:
        shared["model.frozen_blocks_of"] = config.model.frozen_blocks_of
    return validate(overlay(shared, settings), f"stage {stage.name}")


def selects_by_validation(config: Config) -> bool:
    """Whether any stage keeps the epoch with the best validation score."""
    configs = [stage_config(config, stage) for stage in config.stages] or [config]
    objectives = [stage.objective for stage in config.stages]
    if objectives == ["none", "sequence"] and configs[1].sequence.model in HIDDEN_MARKOV_MODELS:
        return False
    return any("val" in (own.train.select, own.sequence.select) for own in configs)


def require_clip_form(config: Config, form: object, source: object) -> None:
    """`form` is a weights file's card, or another stage's `[data]`."""
    for key in CLIP_KEYS:
        if (wanted := getattr(config.data, key)) != getattr(form, key):
            raise InputError(f"{source}: has data.{key} = {getattr(form, key)}, not {wanted}")
