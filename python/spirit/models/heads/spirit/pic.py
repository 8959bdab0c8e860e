"""PIC: pairwise interaction coupling (sections 4.3 and 4.4).

A branch pairs each of M instruments with each of N partners, which are the targets or the verbs.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from spirit.models.heads.spirit.gatv2 import GATv2
from spirit.models.heads.spirit.options import SpiritOptions
from spirit.models.layers import feed_forward


class PairLinear(nn.Module):
    """A linear map of [a_m; b_n] for all pairs, which maps each side once: -> [B, M, N, out]."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, out)
        self.second = nn.Linear(width, out, bias=False)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.first(a)[:, :, None] + self.second(b)[:, None]


class Coupling(nn.Module):
    """Passes messages over the full bipartite graph, and updates each edge from its two ends."""

    def __init__(self, rows: int, columns: int, options: SpiritOptions) -> None:
        super().__init__()
        width, node_width = options.width, options.pair_width
        pairs = [(m, rows + n, m * columns + n) for m in range(rows) for n in range(columns)]
        links = pairs + [(target, source, edge) for source, target, edge in pairs]
        self.graph = GATv2(rows + columns, links, width, node_width, options.heads, width)
        self.residual = nn.Linear(width, node_width)
        self.graph_norm = nn.LayerNorm(node_width)
        self.to_rows = nn.Linear(width, node_width)
        self.to_columns = nn.Linear(width, node_width)
        self.feed_forward = feed_forward(node_width, 2 * node_width, node_width, options.dropout)
        self.feed_forward_norm = nn.LayerNorm(node_width)
        self.to_edges = PairLinear(node_width, width)
        self.edge_norm = nn.LayerNorm(width)

    def forward(self, instruments: Tensor, partners: Tensor, edges: Tensor) -> Tensor:
        """[B, M, d], [B, N, d] and [B, M, N, d_e] -> [B, M, N, d_e]."""
        nodes = torch.cat([instruments, partners], dim=1)
        messages = self.graph(nodes, edges.flatten(1, 2))  # Eq. 12
        nodes = self.graph_norm(self.residual(nodes) + messages)  # Eq. 13
        # Eq. 14. The maps are linear, so the mean can come first.
        summaries = [self.to_rows(edges.mean(dim=2)), self.to_columns(edges.mean(dim=1))]
        nodes = nodes + torch.cat(summaries, dim=1)  # Eq. 15
        nodes = nodes + self.feed_forward(self.feed_forward_norm(nodes))  # Eq. 16
        # Not in the paper, whose refined nodes feed nothing.
        instruments, partners = nodes.split(list(edges.shape[1:3]), dim=1)
        return self.edge_norm(edges + self.to_edges(instruments, partners))


class PairBranch(nn.Module):
    """Gives an embedding to every pair of an instrument and a partner."""

    def __init__(self, rows: int, columns: int, options: SpiritOptions) -> None:
        super().__init__()
        width = options.width
        self.ends = PairLinear(width, width)
        self.scene = nn.Linear(options.pair_width, width, bias=False) if options.scene else None
        self.encode = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        self.coupling = Coupling(rows, columns, options) if options.couples_pairs else None

    def forward(self, instruments: Tensor, partners: Tensor, scene: Tensor | None) -> Tensor:
        """[B, M, d], [B, N, d] and [B, d_s] -> [B, M * N, d_e]."""
        joined = self.ends(instruments, partners)
        if self.scene:
            joined = joined + self.scene(scene)[:, None, None]
        edges = self.encode(joined)  # Eq. 11 and 19
        if self.coupling:
            edges = self.coupling(instruments, partners, edges)
        return edges.flatten(1, 2)


def coupling_bytes(rows: int, columns: int, options: SpiritOptions, training: bool) -> int:
    """Estimate one branch's peak memory for one clip, from the count of its largest tensors."""
    edges = rows * columns * options.width * (6 if training else 3)
    # GATv2 gives every node as many places as the best connected one has neighbours.
    table = (rows + columns) * (max(rows, columns) + 1) * options.pair_width
    graph = table * (6 if training else 5) if options.couples_pairs else 0
    return 4 * (edges + graph)
