"""The phase paper's recurrent models (appendix A.2)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from spirit.config.options import Options
from spirit.models.sequence.base import DROPOUT, SequenceModel, in_pieces

WIDTH = 64
LAYERS = 4


class UniGRU(SequenceModel):
    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, WIDTH, classes)
        self.dropout = nn.Dropout(DROPOUT)
        self.gru = nn.GRU(width, WIDTH, LAYERS, batch_first=True)

    def encode_next(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        return self.gru(self.dropout(features), state)


class BiGRU(SequenceModel):
    """Each video is reversed within its own length for the backward direction.

    That equals `nn.GRU` on packed sequences, whose gradient is quadratic in L on the CPU.
    """

    causal = False

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, 2 * WIDTH, classes)
        widths = [width] + [2 * WIDTH] * (LAYERS - 1)
        self.dropout = nn.Dropout(DROPOUT)
        self.ahead = nn.ModuleList(nn.GRU(w, WIDTH, batch_first=True) for w in widths)
        self.back = nn.ModuleList(nn.GRU(w, WIDTH, batch_first=True) for w in widths)

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        steps = torch.arange(features.shape[1], device=features.device)
        order = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)

        def reverse(rows: Tensor) -> Tensor:
            return rows.gather(1, order[..., None].expand_as(rows))

        hidden = self.dropout(features)
        for ahead, back in zip(self.ahead, self.back, strict=True):
            backwards = reverse(in_pieces(back, reverse(hidden)))
            hidden = torch.cat([in_pieces(ahead, hidden), backwards], dim=-1)
        return hidden
