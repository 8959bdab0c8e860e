"""Short keys become stages and head options here, once, as a config is loaded."""

from __future__ import annotations

from spirit.config.mistakes import is_under
from spirit.config.names import TRACKS
from spirit.config.plugins.registries import TASKS
from spirit.config.recipes.heads import head_settings
from spirit.config.recipes.usual import check_adaptation, usual_stages
from spirit.config.schema import HEAD_KEYS, Config
from spirit.config.settings import Origins, Settings, flatten, overlay, validate
from spirit.config.stages import check_stages, own_settings, stage_config
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named


def expand(settings: Settings, source: object, origins: Origins | None = None) -> Config:
    """Return the config of these settings, with its stages and each head's options written out.

    A mistake is reported under its key's place in `origins`, or else under `source`.
    """
    settings = _with_task(settings, source, origins)
    of_stages = {key: value for key, value in settings.items() if key.startswith("stages.")}
    shared = {key: value for key, value in settings.items() if not is_under(key, "stages")}
    config = validate(shared, source, origins)
    has_stages = bool(settings.get("stages"))
    check_adaptation(config, has_stages)
    if not has_stages:
        settings = shared | overlay(flatten({"stages": usual_stages(config)}), of_stages)
    config = _with_heads(validate(settings, source, origins), shared)
    check_stages(config)
    return config


def _with_heads(config: Config, shared: Settings) -> Config:
    """Write out the options of the config's head, and of each stage that has its own."""
    model = config.model.model_copy(update=head_settings(config, shared))
    config = config.model_copy(update={"model": model})
    stages = []
    for stage in config.stages:
        if stage.model.keys() & {"head", "head_options", *HEAD_KEYS}:
            settings = overlay(shared | {"model.head": model.head}, own_settings(stage))
            head = head_settings(stage_config(config, stage), settings)
            others = {key: value for key, value in stage.model.items() if key not in HEAD_KEYS}
            stage = stage.model_copy(update={"model": others | head})
        stages.append(stage)
    return config.model_copy(update={"stages": stages})


def _with_task(settings: Settings, source: object, origins: Origins | None) -> Settings:
    """Make `task` that of the first of `tracks`. A task that is set after them goes first."""
    named = {key: value for key, value in settings.items() if key in ("task", "tracks")}
    config = validate(named, source, origins)
    if not config.tracks:
        return settings
    tracks = config.tracks
    if list(named) == ["tracks", "task"]:
        tracks = [task_named(config.task).track, *tracks]
    for task in (config.task, *TASKS.built_in):
        if task_named(task).track == tracks[0]:
            return settings | {"task": task, "tracks": list(dict.fromkeys(tracks))}
    raise InputError(
        f"tracks: the first of tracks must be one of {', '.join(TRACKS)}, or that of your own "
        f"task, and not {tracks[0]!r}"
    )
