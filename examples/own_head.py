"""A head of your own: each class attends to the patches of the clip that speak for it.

    spirit train demo --set model.head=examples/own_head.py:Head

docs/building/extending.md walks through this file.
"""

from collections.abc import Mapping, Sequence

import torch
from spirit import extend
from torch import Tensor, nn


class Head(extend.Head):
    class Options(extend.Options):
        width: int = 64
        dropout: float = 0.1

    grid = 4  # each frame arrives as 4 x 4 tokens

    def __init__(self, context: extend.HeadContext, options: Options) -> None:
        super().__init__(context, options)
        # A token and its change over the clip, so that motion can be seen.
        self.embed = nn.Sequential(
            nn.Linear(2 * context.width, options.width), nn.GELU(), nn.Dropout(options.dropout)
        )
        self.attend, self.classify = nn.ModuleDict(), nn.ModuleDict()
        for level, names in context.classes.items():
            self.attend[level] = nn.Linear(options.width, len(names), bias=False)
            self.classify[level] = nn.Linear(options.width, len(names))

    def forward(self, tokens: Tensor, index: Tensor) -> dict[str, Tensor]:
        clips = extend.in_clips(tokens, index)  # [B, T, N, D]
        latest, change = clips[:, -1], clips[:, -1] - clips[:, 0]
        patches = self.embed(torch.cat([latest, change], dim=-1))  # [B, N, width]
        logits = {}
        for level in self.outputs:
            weights = self.attend[level](patches).softmax(dim=1)  # [B, N, classes]
            logits[level] = (weights * self.classify[level](patches)).sum(dim=1)
        return logits

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        layers, classes = ("attend", "classify"), self.context.classes
        return {f"{layer}.{level}": classes[level] for layer in layers for level in classes}
