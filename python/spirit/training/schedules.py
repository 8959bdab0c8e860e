"""How the learning rate moves. A schedule is a function of the step, so it has no state to save."""

from __future__ import annotations

import math

from torch import nn

from spirit.config.schema import Train
from spirit.errors import InputError
from spirit.models.recogniser import Recogniser


def schedule(step: int, total: int, warmup: float) -> float:
    """Return the share of the peak rate: a linear warm-up, then a cosine to zero."""
    if step < warmup:
        return min((step + 1) / warmup, 1)
    return (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


def rate_share(train: Train, step: int, steps_per_epoch: int) -> float:
    """Return the share of the peak rate that `train` gives to a step, counted from 0."""
    warmup = train.warmup_epochs * steps_per_epoch
    if train.schedule == "step" and step >= warmup:
        return train.decay_rate ** ((step - warmup) // (train.decay_epochs * steps_per_epoch))
    lowest = train.warmup_from if step < warmup else train.cosine_to
    return lowest + (1 - lowest) * schedule(step, train.epochs * steps_per_epoch, warmup)


def schedule_of(train: Train, layer: str | None) -> Train:
    """Return `train` with what `train.schedules` sets for the backbone or a head's layer."""
    if layer is None:
        return train
    return train.model_copy(update=train.schedules[layer].model_dump(exclude_none=True))


def scheduled_layers(module: nn.Module, train: Train) -> dict[nn.Parameter, str]:
    """Return the parameters that `train.schedules` covers, each with the name of its layer."""
    if not train.schedules:
        return {}
    model = next(inner for inner in module.modules() if isinstance(inner, Recogniser))
    layers = {"backbone": model.backbone, **dict(model.head.named_children())}
    if unknown := [name for name in train.schedules if name not in layers]:
        raise InputError(
            f"train.schedules.{unknown[0]}: this model's parts are {', '.join(layers)}. "
            "--set 'train.schedules={}' gives them all one schedule"
        )
    return {parameter: name for name in train.schedules for parameter in layers[name].parameters()}
