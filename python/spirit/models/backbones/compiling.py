"""Compiling a backbone, so that few shapes are ever compiled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spirit.models.backbones.base import Backbone


def padded_count(count: int) -> int:
    """Round up to 8, 12, 16, 24, 32, 48, ..., so that compiled code meets few shapes."""
    power = 1 << max(count - 1, 7).bit_length()
    return power * 3 // 4 if 8 < count <= power * 3 // 4 else power


def _padded(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    count = len(rows)
    if padded_count(count) == count:
        return function(rows)
    filler = rows.new_zeros(padded_count(count) - count, *rows.shape[1:])
    return function(torch.cat([rows, filler]))[:count]


def compile_blocks(backbone: Backbone, **options: Any) -> None:
    """Compile block by block: like blocks share their code, and keys stay as they are."""
    # Padding would enter BatchNorm's statistics, so those models take dynamic shapes.
    norms = [m for m in backbone.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    pads = not any(p.requires_grad for norm in norms for p in norm.parameters())
    # One version per padded count, for frozen and trained blocks, with and without gradients.
    torch._dynamo.config.recompile_limit = 128
    for block in backbone.blocks:
        block.compile(dynamic=not pads, **options)
    for method in ("lower", "upper") if pads else ():
        setattr(backbone, method, partial(_padded, getattr(backbone, method)))
