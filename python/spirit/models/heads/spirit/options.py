"""The SPIRIT head's options."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, model_validator

from spirit.config.schema import Count
from spirit.models.heads.options import DropoutOptions


class SpiritOptions(DropoutOptions):
    text: str = "dinotxt"
    """Class queries: `dinotxt`, `open_clip:MODEL/TAG`, a Hugging Face encoder, or `learned`."""
    grid: Annotated[int, Field(ge=1, le=64)] = 8
    """Side of the pooled grid of tokens (S)."""
    width: Count = 128
    """Width of tokens and queries (d), of edges, and of the triplet graph."""
    pair_width: Count = 256
    """Width of PIC's nodes and of the scene vector."""
    heads: Count = 4
    """Attention heads, in TUF and in every GATv2."""
    relations: bool = True
    """Build pairs and triplets from their parts (Eq. 11-25). False gives each a flat classifier."""
    pic: bool = True
    """Pass messages between components (Eq. 12-16)."""
    refine_edges: bool = True
    """Update edges from PIC's nodes. False is the literal text, and the model of `pic = false`."""
    tgr: bool = True
    """Pass messages between relations (Eq. 24)."""
    scene: bool = True
    """Give edges the scene vector."""
    readout: Literal["per-class", "shared"] = "per-class"
    """The last layer of Eq. 17, 21 and 26: weights per class, or the paper's one for them all."""

    @model_validator(mode="after")
    def _heads_divide(self) -> SpiritOptions:
        if self.width % 4 or self.width % self.heads or self.pair_width % self.heads:
            raise ValueError("width must be a multiple of 4, and both widths of heads")
        return self

    @property
    def couples_pairs(self) -> bool:
        """Whether Eq. 12-16 are built. Unless they refine the edges, nothing would read them."""
        return self.relations and self.pic and self.refine_edges
