"""Short keys become stages and head options here, once, as a config is loaded."""

from __future__ import annotations

from spirit.config.plugins.registries import TASKS
from spirit.config.recipes.heads import head_settings
from spirit.config.recipes.usual import check_adaptation, usual_stages
from spirit.config.schema import HEAD_KEYS, Config
from spirit.config.settings import Settings, flatten, overlay, validate
from spirit.config.stages import stage_config, stage_settings
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named


def expand(settings: Settings, source: object) -> Config:
    """Return the config of these settings, with its stages and each head's options written out."""
    settings = _with_task(settings, source)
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


def _with_task(settings: Settings, source: object) -> Settings:
    """Make `task` that of the first of `tracks`. A task that is set after them goes first."""
    config = validate({key: settings[key] for key in ("task", "tracks") if key in settings}, source)
    if not config.tracks:
        return settings
    keys, tracks = list(settings), list(dict.fromkeys(config.tracks))
    if "task" in keys and keys.index("task") > keys.index("tracks"):
        tracks = list(dict.fromkeys([task_named(config.task).track, *tracks]))
    tasks = (name for name in (config.task, *TASKS.built_in) if task_named(name).track == tracks[0])
    if not (task := next(tasks, None)):
        ours = ", ".join(task_named(name).track for name in TASKS.built_in)
        raise InputError(
            f"{source}: the first of tracks must be one of {ours}, or that of your own task; "
            f"not {tracks[0]!r}"
        )
    return settings | {"task": task, "tracks": tracks}
