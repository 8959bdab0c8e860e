"""MS-TCN (Abu Farha and Gall, CVPR 2019), offline and with causal convolutions.

The causal form is not TeCNO (Czempiel et al., 2020), though it has the same kind of layers. TeCNO
is narrower, weights its classes and has no smoothing loss.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from spirit.config import options as declared
from spirit.config.schema import Amount, Count, Dropout
from spirit.models.sequence.base import SequenceModel

# A change in log-probability counts up to this, so that a true boundary costs little.
LARGEST_CHANGE = 4
# With fewer features than this, less of the noise averages out, so less is added.
NOISE_WIDTH = 128


class MSTCNOptions(declared.Options):
    stages: Annotated[int, Field(ge=1, le=16)] = 2
    layers: Annotated[int, Field(ge=1, le=14)] = 9
    width: Count = 64
    dropout: Dropout = 0.5
    smoothing: Amount = 0.15


class Stage(nn.Module):
    """Residual convolutions of three taps, whose dilation doubles from layer to layer."""

    def __init__(self, inputs: int, options: MSTCNOptions) -> None:
        super().__init__()
        width, depths = options.width, range(options.layers)
        self.project = nn.Linear(inputs, width)
        self.dilated = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=2**k) for k in depths)
        self.mix = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in depths)
        self.dropout = nn.Dropout(options.dropout)

    def forward(self, rows: Tensor, tails: Any, real: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """[B, L, D] -> [B, L, H], and the end of each layer's input, as far back as it reaches.

        With `real` [B, 1, L], which is false for padding, it looks both ways. Without, it looks
        back, into the `tails` of the seconds before.
        """
        hidden, ends = self.project(rows).mT, []
        for k, (dilated, mix) in enumerate(zip(self.dilated, self.mix, strict=True)):
            if real is not None:
                seen = pad(hidden * real, (2**k, 2**k))
            else:
                seen = torch.cat([tails[k], hidden], dim=2) if tails else pad(hidden, (2 << k, 0))
            ends.append(seen[:, :, -(2 << k) :])
            hidden = hidden + self.dropout(mix(dilated(seen).relu()))
        return hidden.mT, ends


class CausalMSTCN(SequenceModel):
    """The first stage reads the features, and each later one refines the scores before it."""

    Options = MSTCNOptions

    def __init__(self, width: int, classes: int, options: MSTCNOptions) -> None:
        super().__init__(width, options.width, classes)
        later = options.stages - 1
        self.stages = nn.ModuleList(Stage(size, options) for size in [width] + [classes] * later)
        self.early = nn.ModuleList(nn.Linear(options.width, classes) for _ in range(later))
        self.smoothing = options.smoothing

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        logits, _ = self._refine((features - self.mean) / self.scale, None, None)
        return torch.stack(logits) if self.training else logits[-1]

    def advance(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        logits, state = self._refine((features - self.mean) / self.scale, state, None)
        return logits[-1], state

    def losses(
        self, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]
    ) -> Mapping[str, Tensor]:
        """The truncated mean square of the change in log-probability from second to second."""
        logits, real = outputs["videos"], outputs["real"][:, 1:]
        logs = logits.log_softmax(dim=-1) if self.is_exclusive else logsigmoid(logits)
        squares = (logs[:, 1:] - logs[:, :-1].detach()).square().clamp(max=LARGEST_CHANGE**2)
        mean = (squares.mean(dim=-1) * real).sum() / real.sum().clamp(min=1)
        return {"smoothing": self.smoothing * mean}

    def _refine(self, rows: Tensor, state: Any, real: Tensor | None) -> tuple[list[Tensor], Any]:
        """Standardised features -> each stage's logits [B, L, C], and the state after them."""
        logits, after = [], []
        for k, classify in enumerate([*self.early, self.classify]):
            hidden, tails = self.stages[k](rows, state and state[k], real)
            logits.append(classify(hidden))
            after.append(tails)
            rows = logits[-1].softmax(dim=-1) if self.is_exclusive else logits[-1].sigmoid()
        return logits, after


class OfflineMSTCN(CausalMSTCN):
    """It looks both ways. Its inputs are prepared so that it learns from a few dozen videos."""

    class Options(MSTCNOptions):
        stages: Annotated[int, Field(ge=1, le=16)] = 4
        layers: Annotated[int, Field(ge=1, le=14)] = 10
        dropout: Dropout = 0.25
        normalise: bool = True
        """Standardise each video by its own mean and spread, and not by the training videos'."""
        noise: Amount = 2
        """The spread of the noise that is added to the standardised features in training."""

    causal = False

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, classes, options)
        self.normalise = options.normalise
        self.noise = options.noise * min(width / NOISE_WIDTH, 1) ** 0.5

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        real = torch.arange(features.shape[1], device=features.device) < lengths[:, None, None]
        rows = (features - self.mean) / self.scale
        if self.normalise:
            rows = _normalised(rows, real.mT)
        if self.training and self.noise:
            rows = rows + self.noise * torch.randn_like(rows)
        logits, _ = self._refine(rows, None, real)
        return torch.stack(logits) if self.training else logits[-1]


def _normalised(rows: Tensor, real: Tensor) -> Tensor:
    """Give each video [B, L, D] a mean of 0 and a spread of 1, over its `real` [B, L, 1] rows."""
    lengths = real.sum(dim=1, keepdim=True)
    centred = (rows - (rows * real).sum(dim=1, keepdim=True) / lengths) * real
    variance = (centred.square().sum(dim=1, keepdim=True) / lengths).mean(dim=2, keepdim=True)
    return centred / (variance + 1e-6).sqrt()
