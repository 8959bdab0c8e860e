"""An activation map for each instrument, verb and target. Its peak is the class's logit."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from spirit.models.heads.readout import Readout

INSTRUMENT_WIDTH = 64


def conv_block(
    channels: int, out: int, kernel: int, padding: int = 0, stride: int = 1
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, out, kernel, stride, padding), nn.BatchNorm2d(out), nn.ELU()
    )


class ClassMaps(Readout):
    """A 1x1 convolution in fp32: [B, D, h, w] -> [B, C, h, w]."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)[..., None, :]).permute(0, 3, 1, 2)


class InstrumentMaps(nn.Sequential):
    """The weakly supervised localisation: the backbone's output -> [B, I, h, w]."""

    def __init__(self, width: int, instruments: int) -> None:
        super().__init__()
        self.hidden = conv_block(width, INSTRUMENT_WIDTH, 3, padding=1)
        self.maps = ClassMaps(instruments, INSTRUMENT_WIDTH)


class GuidedAttention(nn.Module):
    """One branch of the class activation guided attention (CAGAM), guided by the instruments.

    Args:
        over_positions: Relate positions, as for targets, and not channels, as for verbs.
    """

    def __init__(self, width: int, instruments: int, classes: int, over_positions: bool) -> None:
        super().__init__()
        self.over_positions = over_positions
        self.context = conv_block(width, instruments, 3, padding=1)
        self.context_key = conv_block(instruments, instruments, 1)
        self.context_query = conv_block(instruments, instruments, 1)
        self.guide_key = conv_block(instruments, instruments, 1)
        self.guide_query = conv_block(instruments, instruments, 1)
        self.gain = nn.Parameter(torch.randn(1))
        self.norm = nn.BatchNorm2d(instruments)
        self.maps = ClassMaps(classes, instruments)

    def forward(self, features: Tensor, instruments: Tensor) -> Tensor:
        """[B, D, h, w] and [B, I, h, w] -> [B, classes, h, w]."""
        context = self.context(features)
        affinity = self._affinity(self.context_query(context), self.context_key(context))
        guidance = self._affinity(self.guide_query(instruments), self.guide_key(instruments))
        weights = (affinity * guidance / context.shape[-1] ** 0.5).softmax(dim=-1)
        attended = weights @ self._rows(context)
        attended = attended.mT if self.over_positions else attended
        return self.maps(self.norm(context + self.gain * attended.reshape(context.shape)))

    def _rows(self, maps: Tensor) -> Tensor:
        """Give a row to each of the things that attend: [B, hw, I] or [B, I, hw]."""
        return maps.flatten(2).mT if self.over_positions else maps.flatten(2)

    def _affinity(self, queries: Tensor, keys: Tensor) -> Tensor:
        return self._rows(queries) @ self._rows(keys).mT


class TemporalGate(nn.Module):
    """Replaces the last frame's maps by a gated sum over the clip: [B, T, V, h, w], in and out."""

    def __init__(self, verbs: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(verbs, 1, bias=False), nn.BatchNorm1d(1), nn.Sigmoid())

    def forward(self, clips: Tensor) -> Tensor:
        gates = self.gate(clips.mean(dim=(3, 4)).flatten(0, 1)).view(*clips.shape[:2], 1, 1, 1)
        return torch.cat([clips[:, :-1], (gates * clips).sum(dim=1, keepdim=True)], dim=1)


class TemporalAttention(nn.Module):
    """RiT's two gates in a row: verb maps [B, T, V, h, w] -> the last frame's [B, V, h, w]."""

    def __init__(self, verbs: int) -> None:
        super().__init__()
        self.first = TemporalGate(verbs)
        self.between = nn.Sequential(nn.BatchNorm2d(verbs), nn.ELU())
        self.second = TemporalGate(verbs)

    def forward(self, clips: Tensor) -> Tensor:
        hidden = self.between(self.first(clips).flatten(0, 1)).unflatten(0, clips.shape[:2])
        return self.second(hidden)[:, -1]
