"""Short keys become stages and head options here, once, as a config is loaded.

A new recipe is a function in `usual.py` that returns its stages. `sequences.py` chooses each
track's sequence model, and `heads.py` expands short keys such as `model.width`.
"""

from __future__ import annotations

from collections.abc import Iterator

from spirit.config.mistakes import is_under
from spirit.config.names import TRACKS
from spirit.config.plugins.registries import TASKS
from spirit.config.recipes.heads import PAPER_HEADS, head_settings, short_keys
from spirit.config.recipes.usual import check_adaptation, ignored_keys, usual_stages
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


def chooses_stages(key: str, value: object) -> bool:
    """Whether a setting acts by choosing among the usual recipes, so that no stage reads it."""
    switches = ("distill.enabled", "distill.teacher", "adapt.method")
    return key in switches or (key, value) == ("sequence.model", "none")


def unused_short_keys(config: Config, given: Settings) -> Iterator[tuple[str, str]]:
    """Yield the short keys that `expand` found no use for, with the reasons."""
    for key, reason in ignored_keys(config, has_stages=bool(given.get("stages"))):
        # Turning off what would not have happened is no mistake.
        if given.get(key, given.get(f"{key}.enabled")) is not False:
            yield key, reason
    if config.data.features:
        return
    head = config.model.head
    heads = {stage.model.get("head", head) for stage in config.stages}
    for key in (f"model.{name}" for name in HEAD_KEYS):
        if not any(key in short_keys(other) for other in heads):
            yield key, f"the head is {head}, which has no such option outside model.head_options"
    if given.get("model.head") in PAPER_HEADS.keys() - {head, "spirit"}:
        yield "model.head", f"that head is for triplets, and {config.task} use {head} in its place"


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
