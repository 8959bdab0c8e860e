"""A moving average of the weights, which is validated and saved in their place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """Averages what training changes: the trainable weights, and BatchNorm's statistics.

    Unlike torch's `AveragedModel` it makes no second model, so frozen blocks take no more memory.

    Args:
        horizon: A count of updates. Until then all count alike; afterwards the decay is
            1 - 1 / horizon.
    """

    def __init__(self, module: nn.Module, horizon: float) -> None:
        self.horizon = max(horizon, 1)
        weights = {name: p for name, p in module.named_parameters() if p.requires_grad}
        statistics = {name: b for name, b in module.named_buffers() if "running_" in name}
        self.live: dict[str, Tensor] = {**weights, **statistics}
        self.means = self._copy()

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Take in the weights after an update, counted from 0."""
        decay = 1 - 1 / min(step + 1, self.horizon)
        get_ema_multi_avg_fn(decay)(list(self.means.values()), list(self.live.values()), None)

    def load(self, means: Mapping[str, Tensor]) -> None:
        _assign(self.means, means)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the module the averaged weights for a while."""
        trained = self._copy()
        _assign(self.live, self.means)
        try:
            yield
        finally:
            _assign(self.live, trained)

    def _copy(self) -> dict[str, Tensor]:
        return {name: tensor.detach().clone() for name, tensor in self.live.items()}


@torch.no_grad()
def _assign(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor]) -> None:
    for name, target in targets.items():
        target.copy_(sources[name])
