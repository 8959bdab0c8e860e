"""One model's scores for one recording."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spirit.errors import InputError
from spirit.inference.clips import Levels
from spirit.models.recogniser import Recogniser
from spirit.models.sequence.base import SequenceModel
from spirit.training.runtime.devices import Device


@torch.no_grad()
def sequence_logits(sequence: SequenceModel, features: NDArray[Any], device: Device) -> Tensor:
    rows = torch.tensor(features, device=device.place)[None]
    return sequence.eval()(rows, torch.tensor([len(features)], device=device.place))[0]


@torch.no_grad()
def outputs_from_features(model: Recogniser, features: NDArray[Any], device: Device) -> Levels:
    """Return what `clip_outputs` would, for a model whose head classifies the mean token."""
    rows = torch.tensor(features, device=device.place)
    chunks = [model.head.eval().classify_token(chunk) for chunk in rows.split(256)]
    logits = {level: torch.cat([chunk[level] for chunk in chunks]) for level in chunks[0]}
    return {level: values.cpu().numpy() for level, values in logits.items()} | {"feature": features}


def scores_of(model: Recogniser, outputs: Levels, device: Device) -> Levels:
    """Turn a whole recording's `clip_outputs` into [N, C] scores for each level.

    A sequence model gives its track's level. The head's scores for the first track are then `clip`.
    """
    scores = {}
    if model.card.head_is_trained or not model.sequences:
        for level in model.head.outputs:
            logits = _finite(torch.from_numpy(outputs[level]))
            scores[level] = model.tracks.task_at(level).activate(logits, level).numpy()
        if model.sequence:
            scores["clip"] = scores[model.task.level]
    for level in model.sequences:
        scores[level] = sequence_scores(model, level, outputs["feature"], device)
    return scores


def sequence_scores(
    model: Recogniser, level: str, features: NDArray[Any], device: Device
) -> NDArray[np.float32]:
    """Return the scores [N, C] of one level's sequence model, for a recording's features [N, D]."""
    logits = sequence_logits(model.sequences[level], features, device)
    return model.scores(_finite(logits), level).cpu().numpy()


@torch.no_grad()
def live_scores(model: Recogniser, features: NDArray[Any]) -> NDArray[np.float32]:
    """Return what `Stream` would give for the first track, from a recording's features [N, D].

    It runs on the CPU, since it takes a few tiny steps for each second.
    """
    level = model.task.level
    sequence = copy.deepcopy(model.sequences[level]).cpu().eval()
    logits, _ = sequence.advance(torch.tensor(features)[None], None)
    return model.scores(_finite(logits[0]), level).numpy()


@torch.no_grad()
def unfamiliarity(model: Recogniser, outputs: Levels, device: Device) -> float:
    """Return `Scores.unfamiliarity`, which is 0 unless a sequence model measures it."""
    if not model.sequences:
        return 0
    features = torch.tensor(outputs["feature"], device=device.place)
    return max(sequence.unfamiliarity(features) for sequence in model.sequences.values())


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise InputError("the model's scores are not finite: its weights diverged, or are damaged")
    return logits
