"""GATv2 (Brody et al., 2022) for a batch of inputs on one fixed graph."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu


class GATv2(nn.Module):
    """Equals PyG's `GATv2Conv`, on a dense, masked table of each node's neighbours.

    Args:
        links: (source, target, row of the edge attributes), without self-loops.
        out_width: Over all heads, which are concatenated.
        self_loops: Each node also attends to itself, over the mean of its incoming edges.
    """

    neighbours: Tensor
    rows: Tensor
    linked: Tensor
    attended: Tensor

    def __init__(
        self,
        nodes: int,
        links: Sequence[tuple[int, int, int]],
        in_width: int,
        out_width: int,
        heads: int,
        edge_width: int | None = None,
        self_loops: bool = True,
    ) -> None:
        super().__init__()
        self.source = nn.Linear(in_width, out_width)
        self.target = nn.Linear(in_width, out_width)
        self.edge = nn.Linear(edge_width, out_width, bias=False) if edge_width else None
        self.score = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_width // heads)))
        self.bias = nn.Parameter(torch.zeros(out_width))

        # [N, M]. Column 0 is the node itself; short rows are padded, and masked.
        table = [[(node, 0, 0)] for node in range(nodes)]
        for source, target, row in links:
            table[target].append((source, row, 1))
        most = max(map(len, table))
        padded = torch.tensor([row + [(0, 0, 0)] * (most - len(row)) for row in table])
        linked = padded[..., 2].bool()
        attended = linked.clone()
        attended[:, 0] = self_loops
        tables = {"neighbours": padded[..., 0], "rows": padded[..., 1]}
        for name, value in (tables | {"linked": linked, "attended": attended}).items():
            self.register_buffer(name, value.contiguous(), persistent=False)

    def forward(self, nodes: Tensor, edges: Tensor | None = None) -> Tensor:
        """[B, N, in] and [B, E, edge] -> [B, N, out]."""
        values = _gather(self.source(nodes), self.neighbours)  # [B, N, M, out]
        mixed = values + self.target(nodes)[:, :, None]
        if self.edge is not None:
            incoming = _gather(self.edge(edges), self.rows[:, 1:]) * self.linked[:, 1:, None]
            degrees = self.linked.sum(1).clamp(min=1)[:, None, None]
            self_loop = incoming.sum(dim=2, keepdim=True) / degrees
            mixed = mixed + torch.cat([self_loop, incoming], dim=2)
        by_head = self.score.shape
        scores = (leaky_relu(mixed, 0.2).unflatten(-1, by_head) * self.score).sum(-1)
        # [B, N, M, H]. A finite fill, so that a node with no neighbour gets zeros instead of NaN.
        mask = self.attended[..., None]
        weights = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=2) * mask
        messages = (weights[..., None] * values.unflatten(-1, by_head)).sum(dim=2)
        return messages.flatten(2) + self.bias


def _gather(rows: Tensor, table: Tensor) -> Tensor:
    return rows.index_select(1, table.flatten()).unflatten(1, table.shape)
