"""The first checks of a run, which need no torch and open no video. They end in its corpus."""

from __future__ import annotations

from pathlib import Path

from spirit.config.plugins.registries import OBJECTIVES
from spirit.config.schema import Config
from spirit.config.stages import selects_by_validation, stage_config
from spirit.data.classes import take_order
from spirit.data.corpus import Corpus, open_corpus
from spirit.data.records import Classes
from spirit.errors import InputError, log, some, suggestion
from spirit.evaluation.tasks import task_named
from spirit.models.card import open_card
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.runs.provenance import seen_by


def plan(config: Config) -> Corpus:
    names = [stage.name for stage in config.stages]
    teachers: list[Path] = []
    for k, stage in enumerate(config.stages):
        stage_config(config, stage)
        if stage.name == "weights":
            raise InputError("a stage cannot be called weights, as the run's result is")
        if stage.start and stage.start not in names[:k]:
            hint = suggestion(stage.start, names[:k]) or "; a run to start from goes in train.init"
            raise InputError(f"stages.{stage.name}.start: {stage.start} is no earlier stage{hint}")
        teachers += [Path(name).expanduser() for name in stage.teachers if name not in names[:k]]
    for teacher in teachers:
        weights_of(teacher)

    corpus = open_corpus(config, _kept_classes(config))
    task_named(config.task).require(corpus.dataset)
    lists = corpus.split.lists
    if not lists["train"] and any(OBJECTIVES.find(s.objective).needs_videos for s in config.stages):
        root, split = corpus.dataset.root, corpus.split.name
        raise InputError(f"{root}: the split ({split}) leaves no video to train on")
    for teacher in teachers:
        _check_teacher(teacher, corpus)
    if not lists["val"] and selects_by_validation(config):
        log.warning("There are no validation videos, so the last epoch is kept")
    return corpus


def _kept_classes(config: Config) -> Classes | None:
    """Return the classes of `train.init`, if a stage cannot learn others."""
    if not config.train.init:
        return None
    card = open_card(weights_of(config.train.init))
    if not any(OBJECTIVES.find(stage.objective).keeps_classes for stage in config.stages):
        return None
    if card.task != config.task:
        raise InputError(
            f"{config.train.init}: recognises {card.task}, and this recipe needs {config.task}"
        )
    return card.classes


def _check_teacher(teacher: Path, corpus: Corpus) -> None:
    config, card = corpus.config, open_card(weights_of(teacher))
    if card.task != config.task:
        raise InputError(f"{teacher}: cannot teach {config.task}: it recognises {card.task}")
    take_order(corpus.dataset, card.classes)
    if cause := task_named(config.task).difference(card.classes, corpus.dataset.classes):
        raise InputError(f"{teacher}: cannot teach this dataset's {config.task}: {cause}")
    if seen := seen_by([Run(teacher)], "train", corpus, ["val", "test"]):
        raise InputError(f"{teacher}: was trained on {some(seen)}, which are held out here")
