"""The phase paper's clip classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor, nn

from spirit.config.options import Options
from spirit.config.schema import Dropout
from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.heads.readout import make_readouts, readout_rows
from spirit.models.layers import mean_token


class ClipOptions(Options):
    dropout: Dropout = 0.05
    class_token: bool = False


class ClipHead(Head):
    """Linear classifiers on the clip's mean token, which is also what a sequence model reads."""

    Options = ClipOptions
    model_keys: ClassVar[tuple[str, ...]] = ("dropout", "class_token")

    def __init__(self, context: HeadContext, options: ClipOptions) -> None:
        super().__init__(context, options)
        self.dropout = nn.Dropout(options.dropout)
        self.readouts = make_readouts(context.classes, context.width)

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        return self.classify(mean_token(tokens, index))

    def classify(self, feature: Tensor) -> Outputs:
        """[B, D] -> logits. Stored features thus give this head's scores without any frame."""
        feature = self.dropout(feature[:, None])
        return {level: readout(feature) for level, readout in self.readouts.items()}

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        return readout_rows(self.readouts, self.context.classes)
