"""The SPIRIT paper's supervised loss (Eq. 27 and 31), and the phase paper's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from spirit.config.options import Options
from spirit.data.records import UNLABELLED, Integers
from spirit.models.losses.base import Loss, LossContext


def positive_weights(counts: Integers, frames: int, cap: float) -> Tensor:
    """Weight a class's positives by its ratio of negative to positive frames, from 1 to `cap`."""
    ratios = (frames - counts) / np.maximum(counts, 1)
    return torch.tensor(np.clip(ratios, 1, cap), dtype=torch.float32)


class SumOverLevels(Loss):
    """A weighted sum over the levels: cross-entropy at an exclusive one, and else `binary`."""

    train_keys: ClassVar[tuple[str, ...]] = ("head_weights",)

    def __init__(self, context: LossContext, options: Options) -> None:
        super().__init__(context, options)
        self.level_weights = {str(k): weight for k, weight in context.train.head_weights.items()}

    def forward(self, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> Tensor:
        terms = [
            self.level_weights.get(level, 1) * self._of_level(level, outputs[level], targets)
            for level, targets in labels.items()
        ]
        return torch.stack(terms).sum()

    def binary(self, level: str, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the loss at a level whose classes may overlap: 2 x [B, C] -> a scalar."""
        raise NotImplementedError

    def _of_level(self, level: str, logits: Tensor, targets: Tensor) -> Tensor:
        if level in self.context.exclusive:
            # A clip without a label counts as no loss, so that the parts of a batch add up.
            return cross_entropy(logits, targets, ignore_index=UNLABELLED, reduction="none").mean()
        return self.binary(level, logits, targets)


class CrossEntropy(SumOverLevels):
    """Where classes overlap: binary cross-entropy, with more weight on a rare class's positives."""

    train_keys = ("head_weights", "max_positive_weight")

    def __init__(self, context: LossContext, options: Options) -> None:
        super().__init__(context, options)
        for level, counts in context.counts.items():
            frames = context.frames_at.get(level, context.frames)
            weights = positive_weights(counts, frames, context.train.max_positive_weight)
            self.register_buffer(f"positive_{level}", weights, persistent=False)

    def binary(self, level: str, logits: Tensor, targets: Tensor) -> Tensor:
        weights = self.get_buffer(f"positive_{level}")
        return binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)
