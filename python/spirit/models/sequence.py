"""Models over a whole video's features (appendix A.2). Padding changes no output."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from spirit.models.layers import feed_forward, sinusoids

DROPOUT = 0.1
GRU_WIDTH, GRU_LAYERS = 64, 4
TCN_LAYERS, TCN_KERNEL, TCN_STABLE_WIDTH = 7, 3, 64
ATTENTION_WIDTH, ATTENTION_HEADS = 128, 2


class SequenceModel(nn.Module):
    """Features [B, L, D], padded at the end, and lengths [B] -> logits [B, L, C]."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        # Of the training features, so that one learning rate suits every backbone.
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.classify = nn.Linear(hidden, classes)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.classify(self.encode((features - self.mean) / self.scale, lengths))

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.resume(features, None)[0]

    def resume(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Encode what follows the features that gave `state`. Causal models have this."""
        raise TypeError("an offline model cannot stream")

    def step(self, feature: Tensor, state: Any) -> tuple[Tensor, Any]:
        """One more feature [B, D] -> its logits [B, C], and the state for the next."""
        hidden, state = self.resume((feature[:, None] - self.mean) / self.scale, state)
        return self.classify(hidden[:, 0]), state


class UniGRU(SequenceModel):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, GRU_WIDTH, classes)
        self.dropout = nn.Dropout(DROPOUT)
        self.gru = nn.GRU(width, GRU_WIDTH, GRU_LAYERS, batch_first=True)

    def resume(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        return self.gru(self.dropout(features), state)


class BiGRU(SequenceModel):
    """Each video is reversed within its own length for the backward direction.

    That equals `nn.GRU` on packed sequences, whose gradient is quadratic in L on the CPU.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, 2 * GRU_WIDTH, classes)
        widths = [width] + [2 * GRU_WIDTH] * (GRU_LAYERS - 1)
        self.dropout = nn.Dropout(DROPOUT)
        self.ahead = nn.ModuleList(nn.GRU(w, GRU_WIDTH, batch_first=True) for w in widths)
        self.back = nn.ModuleList(nn.GRU(w, GRU_WIDTH, batch_first=True) for w in widths)

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        steps = torch.arange(features.shape[1], device=features.device)
        order = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)

        def reverse(rows: Tensor) -> Tensor:
            return rows.gather(1, order[..., None].expand_as(rows))

        hidden = self.dropout(features)
        for ahead, back in zip(self.ahead, self.back, strict=True):
            hidden = torch.cat([ahead(hidden)[0], reverse(back(reverse(hidden))[0])], dim=-1)
        return hidden


class TCN(SequenceModel):
    """Residual causal convolutions, with dilations 1 to 64: each output sees 255 features."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, width, classes)
        self.dropout = nn.Dropout(DROPOUT)
        # One step of Adam moves a layer's output in proportion to its width.
        self.gain = min(1.0, TCN_STABLE_WIDTH / width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, TCN_KERNEL, dilation=2**depth) for depth in range(TCN_LAYERS)
        )

    def resume(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        hidden, tails = features.mT, []
        for depth, layer in enumerate(self.layers):
            reach = (TCN_KERNEL - 1) * 2**depth
            seen = torch.cat([state[depth], hidden], dim=2) if state else pad(hidden, (reach, 0))
            tails.append(seen[:, :, -reach:])
            hidden = hidden + self.gain * self.dropout(layer(seen).relu())
        return hidden.mT, tails


class Transformer(SequenceModel):
    """One encoder layer. Written out, since torch's holds L x L weights in evaluation."""

    def __init__(self, width: int, classes: int) -> None:
        inner = ATTENTION_WIDTH
        super().__init__(width, inner, classes)
        self.reduce, self.dropout = nn.Linear(width, inner), nn.Dropout(DROPOUT)
        self.qkv, self.out = nn.Linear(inner, 3 * inner), nn.Linear(inner, inner)
        self.transform = feed_forward(inner, 4 * inner, inner, DROPOUT)
        self.norms = nn.ModuleList(nn.LayerNorm(inner) for _ in range(2))

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        length, device = features.shape[1], features.device
        with device:
            positions = sinusoids(length, ATTENTION_WIDTH)
        hidden = self.reduce(features) + positions
        q, k, v = self.qkv(hidden).unflatten(-1, (3, ATTENTION_HEADS, -1)).permute(2, 0, 3, 1, 4)
        real = torch.arange(length, device=device) < lengths[:, None]
        seen = scaled_dot_product_attention(q, k, v, real[:, None, None]).transpose(1, 2).flatten(2)
        hidden = self.norms[0](hidden + self.dropout(self.out(seen)))
        return self.norms[1](hidden + self.dropout(self.transform(hidden)))


SEQUENCE_MODELS = {"unigru": UniGRU, "bigru": BiGRU, "tcn": TCN, "transformer": Transformer}
