"""A causal correction of the head's logits, from its scores over the operation so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d

from spirit.config.options import Options
from spirit.models.sequence.base import SequenceModel

# In seconds. Each class's logit is blended with its own means over these.
SMOOTHING = (2, 4, 8, 16)
# All classes' mean scores over these, and over the whole operation, shift each class's logit.
CONTEXT = (64, 256)
REACH = max(*SMOOTHING, *CONTEXT) - 1


class Blend(SequenceModel):
    """It starts as the identity, so it needs few videos, and loses nothing that the head knows."""

    reads_logits = True

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, (len(CONTEXT) + 1) * classes, classes)
        self.shares = nn.Parameter(torch.zeros(len(SMOOTHING)))
        nn.init.zeros_(self.classify.weight)
        nn.init.zeros_(self.classify.bias)

    def prepare(self, features: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
        """Logits are read as they are."""

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.advance(features, None)[0]

    def advance(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """[B, L, C] -> [B, L, C]. The state is the latest logits, the scores' sum, and its count.

        Before a video's start, its first second repeats, as in a clip.
        """
        logits = features
        first, length = logits[:, :1], logits.shape[1]
        if state is None:
            zeros = torch.zeros_like(first)
            state = first.expand(-1, REACH, -1), zeros, zeros[..., :1]
        past, total, count = state
        seen = torch.cat([past, logits], dim=1)
        scores = seen.sigmoid()
        totals = total + scores[:, REACH:].cumsum(dim=1)
        counts = count + torch.arange(1, length + 1, device=logits.device)[:, None]
        context = [*(_means(scores, window) for window in CONTEXT), totals / counts]
        changes = torch.stack([_means(seen, window) - logits for window in SMOOTHING], dim=-1)
        blended = logits + changes @ self.shares + self.classify(torch.cat(context, dim=-1))
        return blended, (seen[:, -REACH:], totals[:, -1:], counts[:, -1:])


def _means(rows: Tensor, window: int) -> Tensor:
    """[B, REACH + L, C] -> [B, L, C]: the means of the windows that end at the last L rows."""
    return avg_pool1d(rows[:, REACH + 1 - window :].mT, window, stride=1).mT
