"""Small layers that several heads are made of."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def sinusoids(count: int, width: int, device: torch.device | None = None) -> Tensor:
    """Return [count, width] position codes."""
    frequencies = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(count, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]


def grid_sinusoids(side: int, width: int) -> Tensor:
    """Return [side * side, width]: half of each code is the row's, and half the column's."""
    line = sinusoids(side, width // 2)
    return torch.cat([line.repeat_interleave(side, dim=0), line.repeat(side, 1)], dim=1)


def feed_forward(width: int, hidden: int, out: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, hidden), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden, out)
    )


def in_clips(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]`, with a gradient that is summed in a fixed order on the CPU."""
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape)


def mean_token(tokens: Tensor, index: Tensor) -> Tensor:
    """Average each clip over space and time: [U, N, D] and [B, T] -> [B, D]."""
    return in_clips(tokens.mean(dim=1), index).mean(dim=1)
