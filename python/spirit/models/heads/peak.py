"""The head under which the fast recipe trains a backbone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from spirit.config.options import Options
from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.layers import in_clips


class PeakHead(Head):
    """A linear classifier on every token. A class's logit is a soft maximum over the clip's tokens.

    A small tool thus counts in full, where the mean token would dilute it.
    """

    grid = None

    def __init__(self, context: HeadContext, options: Options) -> None:
        super().__init__(context, options)
        self.classifiers = nn.ModuleDict(
            {
                level: nn.Linear(context.width, len(names))
                for level, names in context.classes.items()
            }
        )

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        clips = in_clips(tokens, index).flatten(1, 2)  # [B, T * N, D]
        logits = {}
        for level, classifier in self.classifiers.items():
            scores = classifier(clips).float()
            logits[level] = (scores.softmax(dim=1) * scores).sum(dim=1)
        return logits

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        return {f"classifiers.{level}": names for level, names in self.context.classes.items()}
