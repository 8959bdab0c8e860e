"""The phase paper's Transformer (appendix A.2)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from spirit.config.options import Options
from spirit.models.layers import feed_forward, sinusoids
from spirit.models.sequence.base import DROPOUT, SequenceModel

WIDTH = 128
HEADS = 2


class Transformer(SequenceModel):
    """One encoder layer. Written out, since torch's holds L x L weights in evaluation."""

    causal = False

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, WIDTH, classes)
        self.reduce = nn.Linear(width, WIDTH)
        self.dropout = nn.Dropout(DROPOUT)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.transform = feed_forward(WIDTH, 4 * WIDTH, WIDTH, DROPOUT)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        length, device = features.shape[1], features.device
        hidden = self.reduce(features) + sinusoids(length, WIDTH, device)
        q, k, v = self.qkv(hidden).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        unpadded = torch.arange(length, device=device) < lengths[:, None]
        attended = scaled_dot_product_attention(q, k, v, unpadded[:, None, None])
        hidden = self.norms[0](hidden + self.dropout(self.out(attended.transpose(1, 2).flatten(2))))
        return self.norms[1](hidden + self.dropout(self.transform(hidden)))
