"""Making the model that a config describes, from published weights or from an earlier model."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from spirit.config.options import parse_options
from spirit.config.plugins.registries import HEADS
from spirit.config.schema import CLIP_KEYS, Config, Model
from spirit.data.corpus import Corpus
from spirit.data.features.files import FeatureForm
from spirit.data.labels.classes import component_names, name_key, to_lists
from spirit.data.records import Classes
from spirit.errors import InputError, log
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.backbones import Backbone, create_backbone, rebuild_backbone
from spirit.models.card import Architecture, Card, Parts
from spirit.models.causality import require_causal_head
from spirit.models.heads.base import Head
from spirit.models.pretrained.text import DINOTXT, encode_classes
from spirit.models.recogniser import Recogniser
from spirit.models.transfer import transfer_weights


def head_of(config: Config) -> tuple[type[Head], Any]:
    """Return the class and the checked options of a config's head."""
    head = HEADS.find(config.model.head)
    return head, parse_options(head.Options, config.model.head_options, "model.head_options")


def create_model(
    config: Config, classes: Classes, start: Recogniser | None = None, prompts: Tensor | None = None
) -> Recogniser:
    """Make a config's model, from published weights or from those of `start`."""
    model, data = config.model, config.data
    head, options = head_of(config)
    if prompts is None and classes.ontology and (text := head.text_model(options)):
        prompts = _stored_prompts(start, component_names(classes.ontology), text)
        if prompts is None:
            names = [name for level in "ivt" for name in classes.ontology.names(level)]
            prompts = encode_classes(text, model.text_weights, names)
    torch.manual_seed(config.train.seed)
    if start:
        backbone = rebuild_backbone(start.card.architecture, data.size)
    else:
        backbone = create_backbone(model, data.size, data.clip_len)
        _check_frozen_blocks(model, backbone)
    head_options = {"head_options": options.model_dump(mode="json")}
    card = Card(
        task=config.task,
        further=Tracks.of(config).names[1:],
        class_lists=to_lists(classes),
        model=Parts.model_validate(model.model_dump() | head_options),
        architecture=backbone.architecture,
        text_width=None if prompts is None else prompts.shape[1],
        allows_bf16=config.runtime.precision != "fp32",
        **{key: getattr(data, key) for key in CLIP_KEYS},
    )
    created = Recogniser(card, backbone)
    if start:
        transfer_weights(start, created)
    if prompts is not None:
        created.head.get_buffer("prompts").copy_(prompts)
    return created


def create_for_training(corpus: Corpus, start: Recogniser | None) -> Recogniser:
    """Make the model of a corpus's config, with a card that tells of its training videos."""
    config, classes, form = corpus.config, corpus.dataset.classes, corpus.dataset.features
    model = _on_features(config, classes, form) if form else create_model(config, classes, start)
    require_causal_head(model.head, model.tokeniser.shape, model.card.model.head)
    videos = corpus.videos("train")
    clock = videos[0].clock
    about = {
        "numbering": (clock.rate.numerator, clock.rate.denominator, clock.origin),
        "train_counts": model.task.counts(videos, model.card.classes).tolist(),
        "further_counts": {
            task.track: task.counts(videos, model.card.classes).tolist()
            for task in model.tracks.further
        },
    }
    model.card = model.card.model_copy(update=about)
    return model


def _on_features(config: Config, classes: Classes, form: FeatureForm) -> Recogniser:
    """Make what a sequence model stands on where the features are given. None of it is trained."""
    architecture = Architecture(
        library="features",
        name="features",
        options={"width": form.width},
        mean=(0, 0, 0),
        std=(1, 1, 1),
    )
    parts = Model(backbone="features", pretrained=False, frozen_blocks="all", head="clip")
    card = Card(
        task=config.task,
        further=Tracks.of(config).names[1:],
        class_lists=to_lists(classes),
        model=Parts.model_validate(parts.model_dump()),
        architecture=architecture,
        features=form,
        head_is_trained=False,
        **{key: getattr(config.data, key) for key in CLIP_KEYS} | {"fps": config.data.clip_fps},
    )
    torch.manual_seed(config.train.seed)
    return Recogniser(card, rebuild_backbone(architecture, card.size))


def random_model(config: Config, classes: Classes) -> Recogniser:
    """Make a config's model without any weights file, for measuring it."""
    model = config.model.model_copy(update={"pretrained": False, "backbone_weights": None})
    head, options = head_of(config)
    prompts = None
    if head.text_model(options) and classes.ontology:
        prompts = torch.randn(len(component_names(classes.ontology)), DINOTXT["output_dim"])
    return create_model(config.model_copy(update={"model": model}), classes, prompts=prompts)


def _check_frozen_blocks(model: Model, backbone: Backbone) -> None:
    """A count that freezes the whole backbone is seldom meant to, since "all" says that."""
    count = len(backbone.blocks)
    if model.frozen_blocks == "all" or model.frozen_blocks < count:
        return
    message = (
        f"model.frozen_blocks = {model.frozen_blocks} freezes all of {model.backbone}, which has "
        f"{count} blocks. Set it below {count} to train the backbone, or to 'all' to mean that"
    )
    if model.frozen_blocks_of:
        raise InputError(f"{message}. The present value was chosen for {model.frozen_blocks_of}")
    log.warning("%s", message)


def _stored_prompts(start: Recogniser | None, wanted: list[str], text: str) -> Tensor | None:
    """Reuse the embeddings of `start` if it has them all, so that no text model is needed."""
    ontology = start.card.classes.ontology if start else None
    if not (start and ontology and start.head.text_model(start.head.options) == text):
        return None
    rows = {name_key(name): k for k, name in enumerate(component_names(ontology))}
    if not all(name_key(name) in rows for name in wanted):
        return None
    return start.head.get_buffer("prompts").cpu()[[rows[name_key(name)] for name in wanted]]
