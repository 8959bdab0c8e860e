"""The SPIRIT paper's flat baselines, DinoV3-L and DinoV3-L-T."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.heads.options import FlatOptions
from spirit.models.heads.readout import make_readouts, readout_rows
from spirit.models.layers import in_clips, sinusoids


class FlatHead(Head):
    """Linear classifiers on the mean token, after one attention layer over time if T > 1."""

    Options = FlatOptions
    compiles = True
    positions: Tensor

    def __init__(self, context: HeadContext, options: FlatOptions) -> None:
        super().__init__(context, options)
        width = context.width
        self.temporal_attention = None
        if context.clip_len > 1:
            heads = next(count for count in (8, 4, 2, 1) if width % count == 0)
            self.temporal_attention = nn.TransformerEncoderLayer(
                width, heads, 2 * width, options.dropout, batch_first=True
            )
        self.register_buffer("positions", sinusoids(context.clip_len, width), persistent=False)
        self.readouts = make_readouts(context.classes, width)

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        frames = in_clips(tokens.mean(dim=1), index)  # [B, T, D]
        if self.temporal_attention:
            frames = self.temporal_attention(frames + self.positions)
        latest = frames[:, -1:]
        return {level: readout(latest) for level, readout in self.readouts.items()}

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        return readout_rows(self.readouts, self.context.classes)
