"""The config of one stage: the run's, with the stage's own keys on top."""

from __future__ import annotations

from spirit.config.plugins.registries import FITTED_SEQUENCE_MODELS
from spirit.config.schema import CLIP_KEYS, Config, Stage
from spirit.config.settings import Settings, flatten, overlay, validate
from spirit.errors import InputError, suggestion

TABLES = ("data", "model", "train", "distill", "sequence")
_OWN_CLIP_KEYS = [key for key in CLIP_KEYS if key != "label_fps"]
_WITHOUT_VALIDATION = ("closed-form", "curriculum", "self-training", "none", "unchanged")


def own_settings(stage: Stage) -> Settings:
    """Return the dotted keys that a stage sets for itself."""
    return flatten({name: table for name in TABLES if (table := getattr(stage, name))})


def stage_settings(config: Config, stage: Stage) -> Settings:
    """Return all the keys that are set for a stage, by the config or by the stage."""
    tables = config.model_dump(
        mode="json", exclude={"stages"}, exclude_unset=True, exclude_none=True
    )
    shared = {key: value for key, value in flatten(tables).items() if value != {}}
    if config.model.frozen_blocks_of:
        shared["model.frozen_blocks_of"] = config.model.frozen_blocks_of
    return overlay(shared, own_settings(stage))


def stage_config(config: Config, stage: Stage) -> Config:
    if not own_settings(stage):
        return config
    return validate(stage_settings(config, stage), f"stages.{stage.name}")


def check_stages(config: Config) -> None:
    """Refuse a stage whose own keys are wrong, or that starts from no earlier stage."""
    names = [stage.name for stage in config.stages]
    for place, stage in enumerate(config.stages):
        earlier = names[:place]
        if stage.name == "weights":
            raise InputError("stages.weights: the run's result has that name, so choose another")
        if others := [key for key in stage.data if key not in _OWN_CLIP_KEYS]:
            raise InputError(
                f"stages.{stage.name}.data.{others[0]}: all stages have the same videos. Of "
                f"[data], a stage may set {', '.join(_OWN_CLIP_KEYS)}"
            )
        if stage.start and stage.start not in earlier:
            hint = suggestion(stage.start, earlier) or ". To start from a run, set train.init"
            raise InputError(f"stages.{stage.name}.start: {stage.start} is no earlier stage{hint}")
        if later := [name for name in stage.teachers if name in names and name not in earlier]:
            raise InputError(f"stages.{stage.name}.teachers: {later[0]} is no earlier stage")
        stage_config(config, stage)


def selects_by_validation(config: Config) -> bool:
    """Whether any stage keeps the epoch with the best validation score. It runs no stored code."""
    for stage in config.stages or [Stage()]:
        own = stage_config(config, stage)
        rule = own.train.select
        if stage.objective == "sequence":
            validates = own.sequence.model not in FITTED_SEQUENCE_MODELS
            rule = stage.train.get("select") or own.sequence.select or rule
        else:
            validates = stage.objective not in _WITHOUT_VALIDATION
        if validates and rule == "val":
            return True
    return False


def require_clip_form(config: Config, form: object, source: object) -> None:
    """`form` is a weights file's card, or another stage's `[data]`."""
    for key in CLIP_KEYS:
        if (wanted := getattr(config.data, key)) != (theirs := getattr(form, key)):
            raise InputError(
                f"{source}: was trained with data.{key} = {theirs}, not {wanted}. Both must read "
                f"the same clips, so set data.{key} to its value"
            )
