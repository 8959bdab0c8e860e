"""The phase paper's clip classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.heads.options import ClipOptions
from spirit.models.heads.readout import make_readouts, readout_rows
from spirit.models.layers import mean_token


class ClipHead(Head):
    """Linear classifiers on the clip's mean token, which is also what a sequence model reads."""

    Options = ClipOptions
    classifies_mean_token = True

    def __init__(self, context: HeadContext, options: ClipOptions) -> None:
        super().__init__(context, options)
        self.dropout = nn.Dropout(options.dropout)
        self.readouts = make_readouts(context.classes, context.width)

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        return self.classify_token(mean_token(tokens, index))

    def classify_token(self, token: Tensor) -> Outputs:
        feature = self.dropout(token[:, None])
        return {level: readout(feature) for level, readout in self.readouts.items()}

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        return readout_rows(self.readouts, self.context.classes)
