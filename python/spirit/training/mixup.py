"""Mixup and label smoothing, for labels at several levels and for clips that share frames.

timm's `Mixup` takes one target per image, and draws from NumPy's global generator, which a resumed
run could not repeat. The arithmetic here is the same as its mode "batch".
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.distributions import Beta

from spirit.training.runtime.devices import Tensors


def as_probabilities(labels: Tensor, classes: int) -> Tensor:
    """Turn class ids [B], or flags [B, C], into floats [B, C]. The id -1 gives a row of zeros."""
    if labels.ndim == 1:
        labels = labels[:, None] == torch.arange(classes, device=labels.device)
    return labels.float()


def smooth(labels: Tensor, amount: float, is_exclusive: bool) -> Tensor:
    """Move labels [B, C] towards uniform: 1 / C where a frame has one class, and else 1 / 2."""
    uniform = labels.mean(dim=1, keepdim=True) if is_exclusive else 0.5
    return (1 - amount) * labels + amount * uniform


def draw_share(alpha: float) -> float:
    """Draw from Beta(alpha, alpha), with the host's generator, which each step seeds."""
    return float(Beta(alpha, alpha).sample())


def mix(frames: Tensor, index: Tensor, labels: Tensors, share: float) -> Tensors:
    """Blend each clip, and its labels, with the clip at its place from the other end of the batch.

    Args:
        frames: [U, H, W, 3], of which `index` [B, T] makes the clips.
        share: What a clip keeps of itself.

    Returns:
        The labels, with `frames` as floats [B * T, H, W, 3] and their `index`.
    """

    def blend(rows: Tensor) -> Tensor:
        return rows.flip(0).lerp(rows, share)

    return {level: blend(rows) for level, rows in labels.items()} | {
        "frames": blend(frames[index].float()).flatten(0, 1),
        "index": torch.arange(index.numel(), device=index.device).view_as(index),
    }
