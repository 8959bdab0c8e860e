"""Short keys become stages and head options here, once, as a config is loaded."""

from __future__ import annotations

from spirit.config.schema import HEAD_KEYS, Config
from spirit.config.settings import Settings, flatten, overlay, validate
from spirit.config.stages import stage_config, stage_settings
from spirit.errors import InputError
from spirit.recipes.heads import head_settings
from spirit.recipes.usual import check_adaptation, usual_stages


def expand(settings: Settings, source: object) -> Config:
    """Return the config of these settings, with its stages and each head's options written out."""
    shared = {key: value for key, value in settings.items() if not key.startswith("stages.")}
    has_stages = bool(shared.pop("stages", None))
    config = validate(shared, source)
    check_adaptation(config, has_stages)
    if not has_stages:
        adjusted = {key: value for key, value in settings.items() if key.startswith("stages.")}
        settings = shared | overlay(flatten({"stages": usual_stages(config)}), adjusted)
    config = validate(settings, source)
    try:
        config.model = config.model.model_copy(update=head_settings(config, shared))
        shared["model.head"] = config.model.head
        for stage in config.stages:
            if stage.model.keys() & {"head", "head_options", *HEAD_KEYS}:
                of_stage = overlay(shared, stage_settings(stage))
                head = head_settings(stage_config(config, stage), of_stage)
                stage.model = {k: v for k, v in stage.model.items() if k not in HEAD_KEYS} | head
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return config
