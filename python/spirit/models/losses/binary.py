"""The baselines' losses for classes that may overlap. A phase keeps its cross-entropy in each."""

from __future__ import annotations

import numpy as np
import torch
from timm.loss import AsymmetricLossMultiLabel
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from spirit.config.options import Options
from spirit.config.schema import Amount, Dropout, Positive
from spirit.data.records import Integers
from spirit.models.losses.base import LossContext
from spirit.models.losses.cross_entropy import SumOverLevels

# The span of the weights that Rendezvous fixes for CholecT50.
BALANCE_LIMITS = (0.5, 2.7)


def balancing_weights(counts: Integers) -> Tensor:
    """Weight each class by the median count of those that occur over its count, within limits."""
    median = np.median(counts[counts > 0]) if counts.any() else 1
    weights = np.clip(median / np.maximum(counts, 1), *BALANCE_LIMITS)
    return torch.tensor(weights, dtype=torch.float32)


class BalancedBCE(SumOverLevels):
    """Rendezvous's: a mean per level, with more weight on rare instruments, verbs and targets."""

    def __init__(self, context: LossContext, options: Options) -> None:
        super().__init__(context, options)
        for level, counts in context.counts.items():
            weights = balancing_weights(counts) if level in ("i", "v", "t") else None
            self.register_buffer(f"positive_{level}", weights, persistent=False)

    def binary(self, level: str, logits: Tensor, targets: Tensor) -> Tensor:
        weights = self.get_buffer(f"positive_{level}")
        return binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)


class SummedBCE(SumOverLevels):
    """SelfD's: a sum over all outputs and the whole batch, so that every class counts alike."""

    train_keys = ("batch_size",)

    def binary(self, level: str, logits: Tensor, targets: Tensor) -> Tensor:
        total = binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        # These clips may be a part of the batch, and the parts' losses are averaged.
        return total * (self.context.train.batch_size / len(logits))


class AsymmetricOptions(Options):
    """The defaults are those of Ridnik et al. A negative scored under `margin` costs nothing."""

    gamma_negative: Amount = 4
    gamma_positive: Amount = 0
    margin: Dropout = 0.05
    scale: Positive = 1


class Asymmetric(SumOverLevels):
    """The loss of Ridnik et al. (2021), which discounts easy negatives: a mean per level."""

    Options = AsymmetricOptions

    def __init__(self, context: LossContext, options: AsymmetricOptions) -> None:
        super().__init__(context, options)
        self.summed = AsymmetricLossMultiLabel(
            options.gamma_negative, options.gamma_positive, options.margin
        )

    def binary(self, level: str, logits: Tensor, targets: Tensor) -> Tensor:
        # timm's releases differ in whether they divide by the number of rows, so there is one.
        total = self.summed(logits.reshape(1, -1), targets.reshape(1, -1))
        return total * (self.options.scale / logits.numel())
