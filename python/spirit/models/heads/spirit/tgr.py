"""TGR: triplet graph reasoning (section 4.5)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from spirit.loader import Ontology
from spirit.models.heads.spirit.gatv2 import GATv2
from spirit.models.heads.spirit.options import SpiritOptions


def compose(it: Tensor, iv: Tensor) -> Tensor:
    """Describe each triplet by its two relation nodes (Eq. 25): 2 x [B, K, H] -> [B, K, 4H]."""
    return torch.cat([it, iv, it * iv, (it - iv).abs()], dim=-1)


class TripletGraph(nn.Module):
    """Its nodes are the valid pairs only: the others have no edge, and no triplet reads them."""

    it_node: Tensor
    iv_node: Tensor

    def __init__(self, ontology: Ontology, options: SpiritOptions) -> None:
        super().__init__()
        width = options.width
        # The instrument-target nodes come first. Each triplet has one node of each kind.
        it_count, iv_count = len(ontology.classes("it")), len(ontology.classes("iv"))
        it = ontology.class_of("it").tolist()
        iv = (ontology.class_of("iv") + it_count).tolist()
        self.register_buffer("it_node", torch.tensor(it), persistent=False)
        self.register_buffer("iv_node", torch.tensor(iv), persistent=False)
        self.it = nn.Linear(width, width)
        self.iv = nn.Linear(width, width)
        self.graph = None
        if options.tgr:
            links = [(a, b, 0) for a, b in zip(it + iv, iv + it, strict=True)]  # Eq. 23
            self.graph = GATv2(it_count + iv_count, links, width, width, options.heads)
            self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(4 * width, width), nn.GELU(), nn.Dropout(options.dropout)
        )

    def forward(self, it: Tensor, iv: Tensor) -> Tensor:
        """The valid pairs' edges -> [B, K, H], the input of the triplet classifier's last layer."""
        nodes = torch.cat([self.it(it), self.iv(iv)], dim=1)  # Eq. 22
        if self.graph:
            nodes = self.norm(nodes + self.graph(nodes))  # Eq. 24
        it, iv = nodes.index_select(1, self.it_node), nodes.index_select(1, self.iv_node)
        return self.mlp(compose(it, iv))
