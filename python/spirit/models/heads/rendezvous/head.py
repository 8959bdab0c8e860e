"""The two heads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field
from torch import Tensor

from spirit.config.options import Options
from spirit.errors import InputError
from spirit.loader._labels import LEVELS
from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.heads.readout import Readout
from spirit.models.heads.rendezvous.components import (
    GuidedAttention,
    InstrumentMaps,
    TemporalAttention,
)
from spirit.models.heads.rendezvous.decoder import Decoder
from spirit.models.layers import in_clips


class RendezvousOptions(Options):
    """The decoder's number of layers, and the width of each of its four attention heads."""

    layers: Annotated[int, Field(ge=1, le=64)] = 8
    width: Annotated[int, Field(ge=1, le=1024)] = 128


class Rendezvous(Head):
    """RDV, on the last frame. Instruments guide verbs and targets, and all meet in a decoder."""

    Options = RendezvousOptions
    grid = None
    stages = (0, -1)

    def __init__(self, context: HeadContext, options: RendezvousOptions) -> None:
        super().__init__(context, options)
        if context.main_level != "ivt":
            raise InputError("the heads rdv and rit are for task = 'triplets'")
        (channels, *size), width = context.shapes[0], context.width
        if min(size) < 3:
            raise InputError(f"data.size leaves the backbone's first stage {size}; RDV needs 3x3")
        counts = {level: len(names) for level, names in context.classes.items()}
        self.further = {k: names for k, names in context.classes.items() if k not in LEVELS}
        self.outputs = ["i", "v", "t", "ivt", *self.further]
        self.instruments = InstrumentMaps(width, counts["i"])
        self.verbs = GuidedAttention(width, counts["i"], counts["v"], over_positions=False)
        self.targets = GuidedAttention(width, counts["i"], counts["t"], over_positions=True)
        components = [counts[level] for level in "ivt"]
        self.decoder = Decoder(channels, counts["ivt"], components, options.layers, options.width)
        for level in self.further:
            self.add_module(level, Readout(counts[level], width))

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        if self.training and len(index) == 1:
            raise InputError(
                "the heads rdv and rit normalise over the batch, so each pass needs two clips; "
                "raise train.batch_size, or lower runtime.accumulate"
            )
        first_stage, features = self.feature_maps(tokens)
        latest = in_clips(features, index[:, -1])
        instruments, verbs = self.instruments_and_verbs(features, index)
        maps = {"i": instruments, "v": verbs, "t": self.targets(latest, instruments)}
        outputs = {level: of_level.amax(dim=(2, 3)) for level, of_level in maps.items()}
        outputs["ivt"] = self.decoder(in_clips(first_stage, index[:, -1]), list(maps.values()))
        for level in self.further:
            outputs[level] = self.get_submodule(level)(latest.mean(dim=(2, 3))[:, None])
        return outputs

    def instruments_and_verbs(self, features: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """[U, D, h, w] -> each clip's maps [B, I, h, w] and [B, V, h, w]."""
        latest = in_clips(features, index[:, -1])
        instruments = self.instruments(latest)
        return instruments, self.verbs(latest, instruments)

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        # The other layers have a channel for each class throughout, so no row stands alone.
        return self.further


class RendezvousInTime(Rendezvous):
    """RiT: RDV, with verb maps that gather the whole clip's."""

    def __init__(self, context: HeadContext, options: RendezvousOptions) -> None:
        super().__init__(context, options)
        self.temporal_attention = TemporalAttention(len(context.classes["v"]))

    def instruments_and_verbs(self, features: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        instruments = self.instruments(features)
        verbs = in_clips(self.verbs(features, instruments), index)
        return in_clips(instruments, index[:, -1]), self.temporal_attention(verbs)
