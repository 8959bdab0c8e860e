"""The checks before a run starts, so that a mistake costs seconds and not days."""

from __future__ import annotations

import os
from pathlib import Path

from spirit.config.schema import CLIP_KEYS, Adapt, Config, Stage
from spirit.config.stages import stage_config
from spirit.datasets.classes import take_order
from spirit.datasets.corpus import Corpus, open_corpus
from spirit.errors import InputError, log, some, suggestion
from spirit.models.card import open_card
from spirit.recipes.usual import stages_of
from spirit.runs.folder import Run, weights_of
from spirit.runs.provenance import seen_by
from spirit.tasks import task_named
from spirit.trust import Trust


def plan(config: Config, trust: Trust) -> Corpus:
    """Check all that can be checked without torch, and without opening a video."""
    task, method = task_named(config.task), config.adapt.method
    if config.adapt != Adapt() and not (task.two_stage and config.train.init and not config.stages):
        raise InputError("adapt needs task = 'phases', and the run to adapt in train.init")
    kept_classes = None
    if config.train.init and method != "finetune":
        card = open_card(weights_of(config.train.init), trust)
        if card.task != config.task:
            raise InputError(
                f"{config.train.init}: recognises {card.task}; adapt.method needs {config.task}"
            )
        if method == "none":
            require_clip_form(config, card, config.train.init)
        kept_classes = None if method == "frozen" else card.classes
    stages = stages_of(config)
    for k, stage in enumerate(stages):
        _check_stage(stage, stage_config(config, stage), stages[:k], is_last=k == len(stages) - 1)

    corpus = open_corpus(config, kept_classes)
    names = [stage.name for stage in stages]
    for teacher in {teacher for stage in stages for teacher in stage.teachers} - {*names}:
        _check_teacher(Path(teacher).expanduser(), corpus, trust)
    if not corpus.split.lists["val"] and any(_selects_by_validation(config, s) for s in stages):
        log.warning("There are no validation videos, so the last epoch is kept")
    return corpus


def require_clip_form(config: Config, form: object, source: object) -> None:
    """`form` is a card, or another stage's `[data]`."""
    for key in CLIP_KEYS:
        if (wanted := getattr(config.data, key)) != getattr(form, key):
            raise InputError(f"{source}: has data.{key} = {getattr(form, key)}, not {wanted}")


def _check_stage(stage: Stage, config: Config, earlier: list[Stage], is_last: bool) -> None:
    task, names = task_named(config.task), [other.name for other in earlier]
    if stage.name == "weights":
        raise InputError("a stage cannot be called weights, which is the name of the run's result")
    if stage.start and stage.start not in names:
        hint = suggestion(stage.start, names) or "; a run to start from goes in train.init"
        raise InputError(f"stages.{stage.name}.start: {stage.start} is no earlier stage{hint}")
    for teacher in stage.teachers:
        if teacher not in names:
            weights_of(Path(teacher))
    if stage.objective == "sequence" and not (is_last and stage.start):
        raise InputError(f"stage {stage.name}: a sequence model comes last, and needs a start")
    if stage.objective == "sequence" and config.sequence.model == "none":
        raise InputError(f"stage {stage.name}: needs a sequence.model other than none")
    if stage.objective == "distillation" and task.is_exclusive:
        raise InputError("distill is for classes that may overlap, as with task = 'triplets'")
    reads_frames = config.model.frozen_blocks != "all" or config.train.augment != "none"
    learns_from_clips = stage.objective not in ("none", "sequence")
    if config.data.lookback and learns_from_clips and (reads_frames or config.train.mixup):
        raise InputError(
            f"stage {stage.name}: data.lookback is trained on cached tokens. Set fast.enabled = "
            "true; or model.frozen_blocks = 'all' and train.augment = 'none', without train.mixup"
        )
    shares = int(os.environ.get("WORLD_SIZE", 1)) * config.runtime.accumulate
    if config.train.batch_size % shares:
        raise InputError(
            f"train.batch_size = {config.train.batch_size} is the batch of all processes together, "
            f"so it must be a multiple of processes x runtime.accumulate = {shares}"
        )


def _selects_by_validation(config: Config, stage: Stage) -> bool:
    config = stage_config(config, stage)
    if stage.objective == "sequence":
        return (config.sequence.select or config.train.select) == "val"
    return stage.objective != "none" and config.train.select == "val"


def _check_teacher(teacher: Path, corpus: Corpus, trust: Trust) -> None:
    config, card = corpus.config, open_card(weights_of(teacher), trust)
    if card.task != config.task:
        raise InputError(f"{teacher}: cannot teach {config.task}: it recognises {card.task}")
    take_order(corpus.dataset, card.classes)
    if cause := task_named(config.task).difference(card.classes, corpus.dataset.classes):
        raise InputError(f"{teacher}: cannot teach this dataset's {config.task}: {cause}")
    if seen := seen_by([Run(teacher)], "train", corpus, ["val", "test"]):
        raise InputError(f"{teacher}: was trained on {some(seen)}, which are held out here")
