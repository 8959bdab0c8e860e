"""The last layer of our heads. Logits are in fp32: in bf16 they would tie, and blur the AP."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    """A linear classifier with weights per class: [B, C, D] or [B, 1, D] -> [B, C]."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, width).uniform_(-1, 1) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() * self.weight).sum(dim=-1) + self.bias


class SharedReadout(nn.Module):
    """One linear function, applied to every class's features: [B, C, D] -> [B, C]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shared = Readout(1, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.shared(features)


def make_readouts(
    classes: Mapping[str, Sequence[str]], width: int, shared: Sequence[str] = ()
) -> nn.ModuleDict:
    """Make a classifier for each level, with weights per class unless the level is `shared`."""
    return nn.ModuleDict(
        {
            level: SharedReadout(width) if level in shared else Readout(len(names), width)
            for level, names in classes.items()
        }
    )


def readout_rows(
    readouts: nn.ModuleDict, classes: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    """Return `Head.per_class_parameters` for a head's attribute `readouts`."""
    return {
        f"readouts.{level}": classes[level]
        for level, readout in readouts.items()
        if isinstance(readout, Readout)
    }
