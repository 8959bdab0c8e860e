"""Notices of settings that no stage of a run will read."""

from __future__ import annotations

from collections.abc import Iterator

from spirit.config.schema import Config, Section, Stage
from spirit.config.stages import stage_config, stage_settings
from spirit.errors import log
from spirit.models.create import head_of
from spirit.models.heads.spirit.options import SpiritOptions
from spirit.recipes.fast import is_fast, obstacle
from spirit.recipes.usual import stages_of
from spirit.registries import LOSSES, OBJECTIVES, SEQUENCE_MODELS
from spirit.tasks import task_named

_LOSS_KEYS = ("head_weights", "max_positive_weight")


def notice_unused_settings(config: Config) -> None:
    """Name each setting that was made and has no effect, with the reason."""
    stages = stages_of(config)
    per_stage = [dict(_unused_by(stage, config)) for stage in stages] or [_untrained(config)]
    # The fast recipe's first stage has a head that the config does not name.
    with_own_head = [stage.name for stage in stages].index("head") if is_fast(config) else 0
    reasons: dict[str, list[str]] = {}
    for key in _settings_made(config):
        if all(key in unused for unused in per_stage):
            # Only the last stage can have a sequence model, so it has the reason for those keys.
            unused = per_stage[-1] if key.startswith("sequence.") else per_stage[with_own_head]
            reasons.setdefault(unused[key], []).append(key)
    for reason, keys in reasons.items():
        log.warning("No effect, as %s: %s", reason, ", ".join(keys))


def _settings_made(config: Config) -> list[str]:
    """A config that was written out in full, as a run's is, lists defaults that nobody chose."""
    is_full = config.model_fields_set >= set(Config.model_fields) - {"stages", "fast"}
    return [
        f"{name}.{key}"
        for name, section in config
        if isinstance(section, Section)
        for key, field in type(section).model_fields.items()
        if getattr(section, key) != field.default
        or (key in section.model_fields_set and not is_full)
    ]


def _untrained(config: Config) -> dict[str, str]:
    keys = [f"{name}.{key}" for name in ("train", "sequence") for key, _ in getattr(config, name)]
    return {key: "adapt.method is none" for key in keys if key != "train.init"}


def _unused_by(stage: Stage, run_config: Config) -> Iterator[tuple[str, str]]:
    """Yield the keys of the run's config that this stage does not read, each with a reason."""
    config = stage_config(run_config, stage)
    objective = None if stage.objective == "none" else OBJECTIVES.find(stage.objective)
    sections = objective.sections if objective else ()

    def keys(section: str, reason: str, but: tuple[str, ...] = ()) -> list[tuple[str, str]]:
        fields = type(getattr(config, section)).model_fields
        return [(f"{section}.{key}", reason) for key in fields if key not in but]

    if not config.fast.enabled:
        yield from keys(
            "fast", "fast.enabled is false", ("enabled", "backbone_share", "head_share")
        )
    elif reason := obstacle(run_config):
        yield from keys("fast", reason)
    elif run_config.model.frozen_blocks == "all":
        for key in ("fast.backbone_share", "fast.head_share", "train.mixup"):
            yield key, "the whole backbone is frozen"
        if run_config.train.augment != "none":
            yield "train.augment", "the fast recipe trains the head on cached tokens"
    if not config.fast.teachers:
        yield "fast.teacher_weight", "there are no fast.teachers"
    if "distill" not in sections:
        yield from keys("distill", "no stage distils", but=("enabled",))
    if "adapt" not in sections:
        yield from keys("adapt", "adapt.method is not unsupervised", but=("method",))
    if "sequence" not in sections:
        chooses_stages = task_named(config.task).two_stage and not config.stages
        yield from keys(
            "sequence", "no stage has a sequence model", ("model",) if chooses_stages else ()
        )
    if config.stages:
        for key in ("enabled", "teacher", "from_teacher"):
            if getattr(config.distill, key):
                yield f"distill.{key}", "[[stages]] takes the place of the usual stages"
    if stage.objective == "sequence":
        yield from keys("model", "") + keys("train", "", but=("seed", "select"))
        if not SEQUENCE_MODELS.find(name := config.sequence.model).takes_steps:
            reason = f"{name} takes no gradient steps"
            yield from keys("sequence", reason, but=("model", "options", "stride"))
    else:
        yield from _unused_by_model(config, is_fresh=not (stage.start or config.train.init))
    for key in stage_settings(stage):
        if is_fast(run_config) and not key.startswith("sequence."):
            # Either its other stage reads the key, or this one's value is made from it.
            continue
        yield key, "the stages set their own (see --set stages.NAME.KEY=VALUE)"


def _unused_by_model(config: Config, is_fresh: bool) -> Iterator[tuple[str, str]]:
    task, (name, head, options) = task_named(config.task), head_of(config)
    for key in {*SpiritOptions.model_fields, "class_token"} - set(head.model_keys):
        yield f"model.{key}", f"the head is {name}, whose options go in model.head_options"
    if task.head_for("spirit") != "spirit" and config.model.head == "flat":
        yield "model.head", f"{task.name} take the head {name} in its place"
    if task.level == "phase" and config.model.phase_head:
        yield "model.phase_head", "phases are the task itself"
    if head.text_model(options) != "dinotxt":
        yield "model.text_weights", "the text model is not dinotxt"
    if not is_fresh:
        yield "model.backbone_weights", "the weights come from an earlier model"
    if config.model.frozen_blocks == "all":
        yield "train.backbone_lr", "the whole backbone is frozen"
        yield "runtime.checkpoint_activations", "the whole backbone is frozen"
    if config.train.optimizer != "sgd":
        yield "train.momentum", "the optimizer is not sgd"
    for key in (
        ("cosine_to",) if config.train.schedule == "step" else ("decay_rate", "decay_epochs")
    ):
        yield f"train.{key}", f"the schedule is {config.train.schedule}"
    loss_name = config.train.loss or task.loss
    for key in set(_LOSS_KEYS) - set(LOSSES.find(loss_name).train_keys):
        yield f"train.{key}", f"the loss is {loss_name}"
    if task.is_exclusive:
        yield "train.max_positive_weight", f"each frame has one of the {task.name}"
    weighted = set(config.train.head_weights)
    if task.is_exclusive and weighted - {task.level}:
        yield "train.head_weights", f"{task.name} have the level {task.level} alone"
    if "phase" in weighted and task.level != "phase" and not config.model.phase_head:
        yield "train.head_weights", "it weights phase, and model.phase_head is false"
