"""The fast recipe: the backbone learns from single frames, and then the head from cached tokens.

The plain recipe takes T frames through the backbone, forward and backward, for each label. Here
that is one frame, and the head's epochs do not run the backbone at all.
"""

from __future__ import annotations

from typing import Any

from spirit.config.schema import Config, Stage
from spirit.registries import VIDEO_BACKBONES
from spirit.tasks import task_named

# Blend has few weights, which start at zero, and it takes one step for every few videos.
BLEND = {"model": "blend", "loss": "cross-entropy", "lr": 0.01}


def obstacle(config: Config) -> str | None:
    """Say why a config gets another recipe, whatever `fast.enabled` is."""
    if config.stages:
        return "[[stages]] takes the place of the usual stages"
    if config.distill.enabled or config.distill.teacher:
        return "distill trains its teacher and its student end to end"
    if task_named(config.task).two_stage:
        return f"{config.task} have a two-stage recipe already"
    if config.model.backbone in VIDEO_BACKBONES:
        return f"{config.model.backbone} encodes whole clips, and not single frames"
    if config.train.init and config.model.frozen_blocks != "all":
        return "the model in train.init is fine-tuned whole"
    return None


def is_fast(config: Config) -> bool:
    return config.fast.enabled and obstacle(config) is None


def fast(config: Config) -> list[Stage]:
    if config.model.frozen_blocks == "all":
        stages = [_head(config, start=None, share=1)]
    else:
        stages = [_backbone(config), _head(config, "backbone", config.fast.head_share)]
    if config.fast.sequence:
        stages.append(Stage(name="sequence", objective="sequence", start="head", sequence=BLEND))
    return stages


def _backbone(config: Config) -> Stage:
    """Train under classifiers of single tokens, which cost little and suit any later head."""
    train = _length(config, config.fast.backbone_share)
    train["loss"] = task_named(config.task).loss
    train["ema_epochs"] = 0
    train["schedules"] = {}
    return Stage(
        name="backbone",
        reuse=True,
        data={"clip_len": 1, "lookback": []},
        model={"head": "peak"},
        train=train,
    )


def _head(config: Config, start: str | None, share: float) -> Stage:
    stage = Stage(
        name="head",
        start=start,
        model={"frozen_blocks": "all"},
        train=_length(config, share) | {"augment": "none", "mixup": 0},
    )
    if config.fast.teachers:
        stage.objective = "soft-labels"
        stage.teachers = [str(teacher) for teacher in config.fast.teachers]
        stage.options = {"weight": config.fast.teacher_weight}
    return stage


def _length(config: Config, share: float) -> dict[str, Any]:
    """Shorten `train.epochs` to a whole number, and the warm-up in proportion."""
    train = config.train
    epochs = max(1, round(share * train.epochs))
    return {"epochs": epochs, "warmup_epochs": train.warmup_epochs * epochs / train.epochs}
