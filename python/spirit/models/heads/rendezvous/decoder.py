"""The decoder, in which triplet maps attend to themselves and to the three components' maps."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, interpolate

from spirit.models.heads.readout import Readout
from spirit.models.heads.rendezvous.components import conv_block

QUERY_DROPOUT = 0.3


def _vector_block(channels: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(channels, width), nn.BatchNorm1d(width), nn.ELU())


def mix_heads(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """[B, d], [B, heads, d] and [B, heads, d, hw] -> [B, heads * d, hw].

    A head's weights are the outer product of its key and the query. The softmax is across heads.
    """
    scores = keys[..., None] * query[:, None, None] / query.shape[1] ** 0.5  # [B, heads, d, d]
    return (scores.softmax(dim=1) @ values).flatten(1, 2)


class DecoderLayer(nn.Module):
    """Multi-head mixed attention (MHMA), and then a feed-forward block."""

    def __init__(self, triplets: int, components: Sequence[int], width: int, is_last: bool) -> None:
        super().__init__()
        sources = [triplets, *components]
        self.query = nn.Sequential(nn.Dropout(QUERY_DROPOUT), _vector_block(triplets, width))
        self.keys = nn.ModuleList(_vector_block(channels, width) for channels in sources)
        self.values = nn.ModuleList(conv_block(channels, width, 1) for channels in sources)
        self.join = conv_block(len(sources) * width, triplets, 3, padding=1)
        self.attention_norm = nn.BatchNorm2d(triplets)
        self.feed_forward = nn.Sequential(
            conv_block(triplets, triplets, 3, padding=1),
            nn.Conv2d(triplets, triplets, 1),
            nn.BatchNorm2d(triplets),
            nn.Identity() if is_last else nn.ELU(),
        )
        self.output_norm = nn.BatchNorm2d(triplets)

    def forward(self, triplets: Tensor, components: Sequence[Tensor]) -> Tensor:
        """Return triplet maps at the components' size. The first layer is given larger ones."""
        sources, size = [triplets, *components], components[0].shape[2:]
        keys = [key(maps.mean(dim=(2, 3))) for key, maps in zip(self.keys, sources, strict=True)]
        values = [value(maps) for value, maps in zip(self.values, sources, strict=True)]
        query = self.query(triplets.mean(dim=(2, 3)))
        if triplets.shape[2:] != size:
            values[0] = interpolate(values[0], size)
            triplets = interpolate(triplets, size)
        attended = mix_heads(query, torch.stack(keys, dim=1), torch.stack(values, dim=1).flatten(3))
        hidden = self.attention_norm(elu(triplets) + self.join(attended.unflatten(2, size)))
        return self.output_norm(hidden + self.feed_forward(hidden))


class Decoder(nn.Module):
    """From the backbone's first stage, and the components' maps, to triplet logits [B, C]."""

    def __init__(
        self, channels: int, triplets: int, components: Sequence[int], layers: int, width: int
    ) -> None:
        super().__init__()
        self.seed = nn.Sequential(
            conv_block(channels, 2 * width, 3, stride=2), conv_block(2 * width, triplets, 1)
        )
        self.layers = nn.ModuleList(
            DecoderLayer(triplets, components, width, is_last=k == layers - 1)
            for k in range(layers)
        )
        self.readout = Readout(triplets, triplets)

    def forward(self, first_stage: Tensor, components: Sequence[Tensor]) -> Tensor:
        maps = self.seed(first_stage)
        for layer in self.layers:
            maps = layer(maps, components)
        return self.readout(maps.amax(dim=(2, 3))[:, None])
