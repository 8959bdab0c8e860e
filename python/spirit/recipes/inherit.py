"""What a config takes over from the model in `train.init`."""

from __future__ import annotations

from typing import Any

from spirit.config.schema import CLIP_KEYS, Config
from spirit.errors import InputError, log
from spirit.models.card import Card, open_card
from spirit.registries import HEADS
from spirit.runs.folder import weights_of
from spirit.tasks import task_named
from spirit.trust import Trust, portable


def inherit(config: Config, trust: Trust) -> Config:
    """Take the model and clip form from `train.init`, where the config does not set them."""
    if not config.train.init:
        return config
    card = open_card(weights_of(config.train.init), trust)
    given = config.model.model_fields_set
    if "backbone" in given and portable(config.model.backbone) != portable(card.model.backbone):
        raise InputError(
            f"{config.train.init}: has the backbone {card.model.backbone}, but model.backbone is "
            f"{config.model.backbone}; leave model.backbone out"
        )
    if "backbone_options" in given and config.model.backbone_options != card.model.backbone_options:
        log.warning("No effect, as the backbone is that of train.init: model.backbone_options")
    stored = card.model.model_dump(exclude={"head", "head_options"}) | _head_settings(config, card)
    model = {key: value for key, value in stored.items() if key not in given}
    clip = {key: getattr(card, key) for key in CLIP_KEYS if key not in config.data.model_fields_set}
    return config.model_copy(
        update={
            "model": config.model.model_copy(update=model),
            "data": config.data.model_copy(update=clip),
        }
    )


def _head_settings(config: Config, card: Card) -> dict[str, Any]:
    """Return the stored head and its options as keys of `[model]`, if they suit this config."""
    wanted, stored = task_named(config.task).head_for(config.model.head), card.model.head
    settings: dict[str, Any] = {}
    if (
        wanted != stored
        and card.task == config.task
        and "head" not in config.model.model_fields_set
    ):
        settings["head"] = wanted = stored
    direct = set(HEADS.find(stored).model_keys) & set(HEADS.find(wanted).model_keys)
    options = card.model.head_options
    settings |= {key: value for key, value in options.items() if key in direct}
    if wanted == stored:
        settings["head_options"] = {k: value for k, value in options.items() if k not in direct}
    return settings
