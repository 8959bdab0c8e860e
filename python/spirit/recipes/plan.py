"""From a config as written to one that can be run, with every quick check on the way."""

from __future__ import annotations

import importlib.util
import os

from spirit.config.schema import CLIP_KEYS, Config
from spirit.datasets.classes import difference
from spirit.datasets.corpus import Corpus, open_corpus
from spirit.errors import InputError, log, some
from spirit.models.card import Card, read_card
from spirit.runs.folder import Run, weights_of


def starting_card(config: Config) -> Card | None:
    return read_card(weights_of(config.train.init)) if config.train.init else None


def inherit(config: Config) -> Config:
    """Take the model and clip form from `train.init`, where the config does not set them."""
    if not (card := starting_card(config)):
        return config
    own = {key: getattr(config.model, key) for key in config.model.model_fields_set}
    if own.get("backbone", card.model.backbone) != card.model.backbone:
        raise InputError(
            f"{config.train.init}: has the backbone {card.model.backbone}, but model.backbone is "
            f"{config.model.backbone}; leave model.backbone out"
        )
    clip = {key: getattr(card, key) for key in CLIP_KEYS if key not in config.data.model_fields_set}
    model, data = card.model.model_copy(update=own), config.data.model_copy(update=clip)
    return config.model_copy(update={"model": model, "data": data})


def plan(config: Config) -> Corpus:
    """Check all that can be checked without torch, and without opening a video."""
    config = inherit(config)
    card, method = starting_card(config), config.adapt.method
    if card and method != "finetune" and card.task != "phases":
        raise InputError(f"{config.train.init}: recognises triplets; adapt.method needs phases")
    if card and method == "none":
        require_clip_form(config, card, config.train.init)
    if config.runtime.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("runtime.tensorboard needs `pip install tensorboard`")
    shares = int(os.environ.get("WORLD_SIZE", 1)) * config.runtime.accumulate
    if config.train.batch_size % shares:
        raise InputError(
            f"train.batch_size = {config.train.batch_size} is the batch of all processes together, "
            f"so it must be a multiple of processes x runtime.accumulate = {shares}"
        )
    corpus = open_corpus(
        config, card.classes if card and method in ("none", "unsupervised") else None
    )
    if config.distill.teacher:
        _check_teacher(corpus, read_card(weights_of(config.distill.teacher)))
    rules = config.train.select, config.task == "phases" and config.sequence.select
    if "val" in rules and not corpus.split.lists["val"] and method != "none":
        log.warning("There are no validation videos, so the last epoch is kept")
    return corpus


def require_clip_form(config: Config, card: Card, source: object) -> None:
    for key in CLIP_KEYS:
        if (own := getattr(config.data, key)) != getattr(card, key):
            raise InputError(f"{source}: has data.{key} = {getattr(card, key)}, not {own}")


def _check_teacher(corpus: Corpus, card: Card) -> None:
    config, teacher = corpus.config, corpus.config.distill.teacher
    task = card.task != "triplets" and "it recognises phases"
    if cause := task or difference(card.classes, corpus.dataset.classes, "triplets"):
        raise InputError(f"{teacher}: cannot teach this dataset's triplets: {cause}")
    require_clip_form(config, card, teacher)
    if teacher and (run := Run(teacher)).exists and run.config.data.root == config.data.root:
        lists = corpus.split.lists
        if seen := set(run.about["split"]["lists"]["train"]) & {*lists["val"], *lists["test"]}:
            raise InputError(
                f"{teacher}: was trained on {some(sorted(seen))}, which are held out here"
            )
