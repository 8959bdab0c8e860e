"""The stages that take no step."""

from __future__ import annotations

from collections.abc import Iterator

from spirit.config.schema import Config
from spirit.config.stages import require_clip_form
from spirit.data.corpus import Corpus
from spirit.errors import InputError
from spirit.models.card import read_card
from spirit.models.recogniser import Recogniser
from spirit.storage.runs.folder import weights_of
from spirit.training.objectives.base import Objective


class Untrained(Objective):
    """Only builds the model, as for a later stage to put a sequence model on."""

    reads = ("model.", "train.init", "train.seed")
    learns_from_clips = False

    @classmethod
    def unused_settings(cls, config: Config) -> Iterator[tuple[str, str]]:
        yield from super().unused_settings(config)
        if config.model.pretrained:
            yield "train.seed", "the backbone is pretrained and frozen"

    @classmethod
    def create_model(cls, corpus: Corpus, start: Recogniser | None) -> Recogniser:
        model = super().create_model(corpus, start)
        model.card.head_is_trained = bool(start and start.card.head_is_trained)
        return model


class Unchanged(Objective):
    """Keeps the model in `train.init` whole, so that the run evaluates it on other videos."""

    reads = ("train.init",)
    learns_from_clips = False
    needs_videos = False
    keeps_classes = True

    @classmethod
    def check(cls, config: Config) -> None:
        if not config.train.init:
            raise InputError("the model in train.init is to be kept, but train.init is not set")
        require_clip_form(config, read_card(weights_of(config.train.init)), config.train.init)

    @classmethod
    def create_model(cls, corpus: Corpus, start: Recogniser | None) -> Recogniser:
        assert start
        return start
