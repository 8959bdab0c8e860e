"""The usual recipes, which a config without `[[stages]]` chooses among by its short keys."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spirit.config.plugins.registries import VIDEO_BACKBONES
from spirit.config.recipes.sequences import features_are_fixed, sequence_stages
from spirit.config.schema import Config
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named

# A stage, as it would be written under `[[stages]]`.
Table = dict[str, Any]


def usual_stages(config: Config) -> list[Table]:
    if config.adapt.method == "none":
        last = {"select": "last"}
        return [{"name": "assembly", "objective": "unchanged", "train": last, "sequence": last}]
    stages = _clip_stages(config)
    return [*stages, *sequence_stages(config, stages[-1]["name"] if stages else None)]


def _clip_stages(config: Config) -> list[Table]:
    """Return the stages that come before the tracks' sequence models."""
    if config.data.features:
        return []
    if config.model.head == "spirit-plus":
        return spirit_plus(config)
    if config.distill.enabled or config.distill.teacher:
        return distilled(config)
    if features_are_fixed(config):
        return [{"name": "classifier", "objective": "none"}]
    if config.model.head == "prototypes":
        return closed_form(config)
    if task_named(config.task).two_stage:
        return [clip_classifier(config)]
    if config.fast.enabled and not _why_not_fast(config):
        return fast(config)
    return [{"name": "train"}]


def closed_form(config: Config) -> list[Table]:
    """The head `prototypes`. Any blocks that are not frozen learn first, from single frames."""
    head = {"name": "head", "objective": "closed-form", "train": {"select": "last"}}
    if config.model.frozen_blocks == "all":
        return [head]
    backbone = {"name": "backbone", "data": {"clip_len": 1}, "model": {"head": "peak"}}
    return [backbone, head | {"start": "backbone", "model": {"frozen_blocks": "all"}}]


def spirit_plus(config: Config) -> list[Table]:
    """SPIRIT is trained by its usual recipe. Prototypes are then fitted on the trained backbone."""
    spirit = {"head": "spirit", "head_options": config.model.head_options}
    model = config.model.model_copy(update=spirit)
    stages = _clip_stages(config.model_copy(update={"model": model}))
    for stage in stages:
        own = stage.get("model", {})
        stage["model"] = own if "head" in own else spirit | own
    fit = {"name": "prototypes", "objective": "closed-form", "start": stages[-1]["name"]}
    return [*stages, fit | {"model": {"frozen_blocks": "all"}}]


def distilled(config: Config) -> list[Table]:
    """SPIRIT-TS: a teacher, unless one is given, and then its student."""
    given, from_teacher = config.distill.teacher, config.distill.from_teacher
    student: Table = {"name": "student", "objective": "distillation"}
    if given:
        start = {"train": {"init": str(given)}} if from_teacher else {}
        return [student | {"teachers": [str(given)]} | start]
    student |= {"teachers": ["teacher"], "start": "teacher" if from_teacher else None}
    return [{"name": "teacher"}, student]


def clip_classifier(config: Config) -> Table:
    """The phase paper's first stage, on whose features a sequence model is then trained.

    `adapt.method` gives the rows of its Table 4, for the run in `train.init` at another hospital.
    """
    classifiers: dict[str, Table] = {
        "finetune": {"reuse": True},
        "unsupervised": {"objective": "self-training", "reuse": True},
        "frozen": {"objective": "none"},
    }
    return {"name": "classifier"} | classifiers[config.adapt.method]


def fast(config: Config) -> list[Table]:
    """The backbone learns from single frames, and then the head from cached tokens.

    The plain recipe takes T frames through the backbone, forward and backward, for each label. Here
    that is one frame, and the head's epochs do not run the backbone at all.
    """

    def train(share: float, **more: Any) -> Table:
        epochs = max(1, round(share * config.train.epochs))
        warmup = config.train.warmup_epochs * epochs / config.train.epochs
        return {"epochs": epochs, "warmup_epochs": warmup, **more}

    settings, is_frozen = config.fast, config.model.frozen_blocks == "all"
    loss = task_named(config.task).loss
    backbone = {
        "name": "backbone",
        "reuse": True,
        "data": {"clip_len": 1, "lookback": []},
        # Classifiers of single tokens cost little, and suit any later head.
        "model": {"head": "peak"},
        "train": train(settings.backbone_share, loss=loss, ema_epochs=0, schedules={}),
    }
    share = 1 if is_frozen else settings.head_share
    head: Table = {
        "name": "head",
        "start": None if is_frozen else "backbone",
        "model": {"frozen_blocks": "all"},
        "train": train(share, augment="none", mixup=0, reorder_attention=True),
    }
    if teachers := [str(teacher) for teacher in settings.teachers]:
        options = {"weight": settings.teacher_weight}
        head |= {"objective": "soft-labels", "teachers": teachers, "options": options}
    stages = [head] if is_frozen else [backbone, head]
    if settings.sequence:
        # Blend has few weights, which start at zero, and it takes one step for every few videos.
        blend = {"model": "blend", "loss": "cross-entropy", "lr": 0.01}
        stages.append(
            {"name": "sequence", "objective": "sequence", "start": "head", "sequence": blend}
        )
    return stages


def _why_not_fast(config: Config) -> str | None:
    if config.data.features:
        return "the features are given"
    if config.distill.enabled or config.distill.teacher:
        return "distill trains its teacher and its student end to end"
    if task_named(config.task).two_stage:
        return f"{config.task} have a two-stage recipe already"
    if features_are_fixed(config):
        return "only sequence models are fitted, on the frozen backbone's features"
    if config.model.head == "prototypes":
        return "the head prototypes has a faster recipe of its own"
    if config.model.backbone in VIDEO_BACKBONES:
        return f"{config.model.backbone} encodes whole clips, and not single frames"
    if config.train.init and config.model.frozen_blocks != "all":
        return "the model in train.init is fine-tuned whole"
    return None


def check_adaptation(config: Config, has_stages: bool) -> None:
    if config.adapt.method == "finetune":
        return
    if has_stages or not (config.train.init and task_named(config.task).two_stage):
        raise InputError(
            "adapt.method adapts a trained phase model. It needs task = 'phases', the run to adapt "
            "in train.init, and no [[stages]]"
        )


def ignored_keys(config: Config, has_stages: bool) -> Iterator[tuple[str, str]]:
    """Yield the keys and tables that the choice of recipe leaves without effect, with reasons."""
    if has_stages:
        for key in ("fast", "distill.enabled", "distill.teacher", "distill.from_teacher"):
            yield key, "[[stages]] takes the place of the usual stages"
    elif config.fast.enabled and (reason := _why_not_fast(config)):
        yield "fast", reason
    elif not config.fast.enabled:
        for key in ("fast.teachers", "fast.sequence"):
            yield key, "fast.enabled is false"
    elif config.model.frozen_blocks == "all":
        for key in ("fast.backbone_share", "fast.head_share", "train.mixup"):
            yield key, "the whole backbone is frozen"
        if config.train.augment != "none":
            yield "train.augment", "the fast recipe trains the head on cached tokens"
    if not config.fast.teachers:
        yield "fast.teacher_weight", "there are no fast.teachers"
