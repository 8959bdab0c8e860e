"""The terms of adaptive distillation (Eq. 28-30)."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from spirit.config.schema import Distill
from spirit.training.runtime.devices import Tensors

# Quantiles of fewer samples would only pick out the two extremes of a handful.
FILTER_FROM = 8


def _per_sample(logits: Tensors, targets: Tensors) -> Tensor:
    losses = [
        binary_cross_entropy_with_logits(logits[level], targets[level], reduction="none")
        for level in targets
    ]
    return torch.stack([loss.mean(dim=1) for loss in losses], dim=1)


def disagreement(student: Tensors, teacher: Tensors, temperature: float) -> Tensor:
    """TS of Eq. 28, for each of the teacher's levels: [B, levels]."""
    soft = {level: (logits / temperature).sigmoid() for level, logits in teacher.items()}
    return _per_sample({level: student[level].float() / temperature for level in teacher}, soft)


def teacher_error(teacher: Tensors, labels: Tensors) -> Tensor:
    """TG of Eq. 29: [B, levels]."""
    return _per_sample(teacher, {level: labels[level].float() for level in teacher})


@torch.no_grad()
def sample_weights(disagreements: Tensor, errors: Tensor, distill: Distill) -> Tensor:
    """Eq. 30 with mid-confidence filtering, over the global batch: [B, levels], summing to 1."""
    # The smallest error is taken off, which normalising undoes, so that not all underflow.
    weights = disagreements * torch.exp((errors.amin(dim=0) - errors) / distill.beta)
    if len(errors) >= FILTER_FROM:
        ranked, bounds = errors.sort(dim=0).values, []
        for place in (quantile * (len(errors) - 1) for quantile in distill.quantiles):
            bounds.append(ranked[math.floor(place)].lerp(ranked[math.ceil(place)], place % 1))
        outside = (errors < bounds[0]) | (errors > bounds[1])
        weights = torch.where(outside, weights * distill.outlier_weight, weights)
    return weights / weights.sum(dim=0).clamp(min=torch.finfo(weights.dtype).tiny)
