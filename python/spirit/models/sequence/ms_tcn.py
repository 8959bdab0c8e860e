"""MS-TCN (Abu Farha and Gall, CVPR 2019), and its causal form TeCNO (Czempiel et al., 2020)."""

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
        steps = torch.arange(features.shape[1], device=features.device)
        real = None if self.causal else steps < lengths[:, None, None]
        logits, _ = self._refine(features, None, real)
        return torch.stack(logits) if self.training else logits[-1]

    def step(self, feature: Tensor, state: Any) -> tuple[Tensor, Any]:
        logits, state = self._refine(feature[:, None], state, None)
        return logits[-1][:, 0], state

    def losses(
        self, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]
    ) -> Mapping[str, Tensor]:
        """The truncated mean square of the change in log-probability from second to second."""
        logits, real = outputs["videos"], outputs["real"][:, 1:]
        logs = logits.log_softmax(dim=-1) if self.is_exclusive else logsigmoid(logits)
        squares = (logs[:, 1:] - logs[:, :-1].detach()).square().clamp(max=LARGEST_CHANGE**2)
        mean = (squares.mean(dim=-1) * real).sum() / real.sum().clamp(min=1)
        return {"smoothing": self.smoothing * mean}

    def _refine(
        self, features: Tensor, state: Any, real: Tensor | None
    ) -> tuple[list[Tensor], Any]:
        """Return each stage's logits [B, L, C], and the state after these seconds."""
        rows, logits, after = (features - self.mean) / self.scale, [], []
        for k, classify in enumerate([*self.early, self.classify]):
            hidden, tails = self.stages[k](rows, state and state[k], real)
            logits.append(classify(hidden))
            after.append(tails)
            rows = logits[-1].softmax(dim=-1) if self.is_exclusive else logits[-1].sigmoid()
        return logits, after


class OfflineMSTCN(CausalMSTCN):
    class Options(MSTCNOptions):
        stages: Annotated[int, Field(ge=1, le=16)] = 4
        layers: Annotated[int, Field(ge=1, le=14)] = 10

    causal = False
