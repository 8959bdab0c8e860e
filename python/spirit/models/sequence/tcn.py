"""The phase paper's temporal convolutional network (appendix A.2)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from spirit.config.options import Options
from spirit.models.sequence.base import DROPOUT, SequenceModel

LAYERS = 7
KERNEL = 3
STABLE_WIDTH = 64


class TCN(SequenceModel):
    """Residual causal convolutions, with dilations 1 to 64: each output sees 255 features."""

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, width, classes)
        self.dropout = nn.Dropout(DROPOUT)
        # One step of Adam moves a layer's output in proportion to its width.
        self.gain = min(1.0, STABLE_WIDTH / width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, KERNEL, dilation=2**depth) for depth in range(LAYERS)
        )

    def encode_next(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The state is the end of each layer's input, as far back as that layer reaches."""
        hidden, tails = features.mT, []
        for depth, layer in enumerate(self.layers):
            reach = (KERNEL - 1) * 2**depth
            seen = torch.cat([state[depth], hidden], dim=2) if state else pad(hidden, (reach, 0))
            tails.append(seen[:, :, -reach:])
            hidden = hidden + self.gain * self.dropout(layer(seen).relu())
        return hidden.mT, tails
