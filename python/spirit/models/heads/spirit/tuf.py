"""TUF: text-conditioned unary features (section 4.2)."""

from __future__ import annotations

from torch import Tensor, nn

from spirit.models.heads.spirit.attention import attend, attend_with_shared_queries
from spirit.models.layers import feed_forward


class ResidualAttention(nn.Module):
    """LayerNorm(queries + attention to the memory): the form of Eq. 6, 7 and 9."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)
        self.reordered = False

    def forward(self, queries: Tensor, memory: Tensor, shared: bool = False) -> Tensor:
        """`shared` says that every clip has the same queries."""
        # The other order was measured on CPUs alone. A GPU has fused kernels for torch's.
        if not (self.reordered and memory.is_cpu):
            update, _ = self.attention(queries, memory, memory, need_weights=False)
        elif shared:
            update = attend_with_shared_queries(self.attention, queries[0], memory)
        else:
            update = attend(self.attention, queries, memory)
        return self.norm(queries + self.dropout(update))


class UnaryBranch(nn.Module):
    """Refines the class queries of one component (instrument, verb or target) against a clip."""

    def __init__(self, width: int, heads: int, dropout: float, temporal: bool) -> None:
        super().__init__()
        self.cross_attention = ResidualAttention(width, heads, dropout)
        self.self_attention = ResidualAttention(width, heads, dropout)
        self.feed_forward = feed_forward(width, 2 * width, width, dropout)
        self.norm = nn.LayerNorm(width)
        self.temporal_attention = ResidualAttention(width, heads, dropout) if temporal else None

    def forward(self, queries: Tensor, tokens: Tensor) -> Tensor:
        """[B, C, d], alike for each clip, and [B, T, N, d] -> [B, C, d]."""
        queries = self.cross_attention(queries, tokens.flatten(1, 2), shared=True)  # Eq. 6
        queries = self.self_attention(queries, queries)  # Eq. 7
        queries = self.norm(queries + self.feed_forward(queries))  # Eq. 8
        if self.temporal_attention:
            queries = self.temporal_attention(queries, tokens.mean(dim=2))  # Eq. 9
        return queries

    def attention_maps(self, queries: Tensor, tokens: Tensor) -> Tensor:
        """Return Eq. 6's weights, averaged over heads: [B, C, T, N]."""
        memory = tokens.flatten(1, 2)
        _, weights = self.cross_attention.attention(queries, memory, memory)
        return weights.unflatten(2, tokens.shape[1:3])
