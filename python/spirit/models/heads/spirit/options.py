"""The SPIRIT head's options. Configs set them in `[model]`, whose schema describes each."""

from __future__ import annotations

from typing import Literal

from spirit.config.options import Options
from spirit.config.schema import Count, Dropout


class SpiritOptions(Options):
    text: str
    grid: Count
    width: Count
    pair_width: Count
    heads: Count
    dropout: Dropout
    pic: bool
    refine_edges: bool
    tgr: bool
    scene: bool
    readout: Literal["per-class", "shared"] = "per-class"

    @property
    def couples_pairs(self) -> bool:
        """Whether Eq. 12-16 are built. Unless they refine the edges, nothing would read them."""
        return self.pic and self.refine_edges
