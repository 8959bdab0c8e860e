"""One model's scores for one recording."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spirit.errors import InputError
from spirit.inference.clips import Levels
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.devices import Device


@torch.no_grad()
def sequence_logits(model: Recogniser, features: NDArray[Any], device: Device) -> torch.Tensor:
    assert model.sequence
    rows = torch.tensor(features, device=device.place)[None]
    return model.sequence.eval()(rows, torch.tensor([len(features)], device=device.place))[0]


@torch.no_grad()
def outputs_from_features(model: Recogniser, features: NDArray[Any], device: Device) -> Levels:
    """Return what `clip_outputs` would, for a model whose head classifies the mean token."""
    rows = torch.tensor(features, device=device.place)
    chunks = [model.head.eval().classify_token(chunk) for chunk in rows.split(256)]
    logits = {level: torch.cat([chunk[level] for chunk in chunks]) for level in chunks[0]}
    return {level: values.cpu().numpy() for level, values in logits.items()} | {"feature": features}


def scores_of(model: Recogniser, outputs: Levels, device: Device) -> Levels:
    """Turn a whole recording's `clip_outputs` into [N, C] scores for each level.

    A sequence model gives the task's level, and the head's scores for it are then `clip`.
    """
    main = model.task.level
    scores = {
        level: activated(model, torch.from_numpy(outputs[level]), level)
        for level in model.head.outputs
    }
    if model.sequence:
        if model.card.head_is_trained:
            scores["clip"] = scores[main]
        scores[main] = sequence_scores(model, outputs["feature"], device)
    return scores


def sequence_scores(model: Recogniser, features: NDArray[Any], device: Device) -> NDArray[Any]:
    return model.scores(_finite(sequence_logits(model, features, device))).cpu().numpy()


@torch.no_grad()
def live_scores(model: Recogniser, features: NDArray[Any], device: Device) -> NDArray[np.float32]:
    """Return what `Stream` would give for a recording's features [N, D]."""
    assert model.sequence
    rows, state = [], None
    for feature in torch.tensor(features, device=device.place):
        logits, state = model.sequence.eval().step(feature[None], state)
        rows.append(logits)
    return model.scores(_finite(torch.cat(rows))).cpu().numpy()


@torch.no_grad()
def unfamiliarity(model: Recogniser, outputs: Levels, device: Device) -> float:
    if not model.sequence:
        return 0
    return model.sequence.unfamiliarity(torch.tensor(outputs["feature"], device=device.place))


def activated(model: Recogniser, logits: torch.Tensor, level: str) -> NDArray[np.float32]:
    return model.tracks.task_at(level).activate(_finite(logits), level).cpu().numpy()


def _finite(logits: torch.Tensor) -> torch.Tensor:
    if not logits.isfinite().all():
        raise InputError("the model's scores are not finite: its weights diverged, or are damaged")
    return logits
