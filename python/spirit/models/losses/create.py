"""Making the loss that a config names, for a model and its training videos."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spirit.config.options import parse_options
from spirit.config.plugins.registries import LOSSES
from spirit.config.schema import Train
from spirit.data.records import Video
from spirit.errors import InputError
from spirit.models.losses.base import Loss, LossContext
from spirit.models.recogniser import Recogniser


def loss_of(name: str, options: Mapping[str, Any], table: str) -> tuple[type[Loss], Any]:
    """Return the class and the checked options of the loss that a config's `table` names."""
    kind = LOSSES.find(name)
    return kind, parse_options(kind.Options, options, f"{table}.loss_options")


def create_loss(
    name: str, options: Mapping[str, Any], model: Recogniser, videos: Sequence[Video], train: Train
) -> Loss:
    classes, kind = model.card.classes, LOSSES.find(name)
    tasks = {level: model.tracks.task_at(level) for level in model.head.outputs}
    frames = {t: sum(len(t.labelled(video).numbers) for video in videos) for t in {*tasks.values()}}
    context = LossContext(
        counts={level: task.counts(videos, classes, level) for level, task in tasks.items()},
        frames=frames[model.task],
        exclusive=model.tracks.exclusive,
        train=train,
        frames_at={level: frames[task] for level, task in tasks.items()},
    )
    loss = kind(context, parse_options(kind.Options, options, "loss_options"))
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise InputError(
            f"{name}: has parameters, which no optimiser would train. Put them in the head, "
            "whose method `losses` can use them"
        )
    return loss
