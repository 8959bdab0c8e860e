"""What a `nn.MultiheadAttention` computes, from its weights, in fewer operations on a CPU."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def attend(layer: nn.MultiheadAttention, queries: Tensor, memory: Tensor) -> Tensor:
    """[B, C, d] and [B, L, d] -> [B, C, d]. It is quicker than torch's kernel where L is small."""
    width, by_head = layer.embed_dim, (layer.num_heads, layer.head_dim)
    if queries is memory:
        projected = linear(queries, layer.in_proj_weight, layer.in_proj_bias)
        query, key, value = projected.unflatten(2, (3, *by_head)).permute(2, 0, 3, 1, 4)
    else:
        weights = layer.in_proj_weight.split([width, 2 * width])
        biases = layer.in_proj_bias.split([width, 2 * width])
        query = linear(queries, weights[0], biases[0]).unflatten(2, by_head).transpose(1, 2)
        projected = linear(memory, weights[1], biases[1])
        key, value = projected.unflatten(2, (2, *by_head)).permute(2, 0, 3, 1, 4)
    # [B, H, L, C]: on the CPU, a softmax over a short last axis is slow.
    attention = (key @ query.mT * layer.head_dim**-0.5).softmax(dim=2)
    return layer.out_proj((attention.mT @ value).transpose(1, 2).flatten(2))


def attend_with_shared_queries(
    layer: nn.MultiheadAttention, queries: Tensor, memory: Tensor
) -> Tensor:
    """[C, d], for every clip, and [B, L, d] -> [B, C, d], without projecting the memory.

    The key's projection moves onto the queries, and the value's onto the weighted means. A token
    then costs 2CHd products in place of 2d(d + C). The key's bias cancels in the softmax.
    """
    heads, classes, width = layer.num_heads, len(queries), layer.embed_dim
    if classes * heads > width + classes:
        return attend(layer, queries.expand(len(memory), -1, -1), memory)
    to_query, to_key, to_value = layer.in_proj_weight.chunk(3)
    query_bias, _, value_bias = layer.in_proj_bias.chunk(3)
    query = linear(queries, to_query, query_bias) * layer.head_dim**-0.5
    by_head = heads, layer.head_dim
    probes = query.unflatten(1, by_head).transpose(0, 1) @ to_key.unflatten(0, by_head)  # [H, C, d]
    attention = linear(memory, probes.flatten(0, 1)).softmax(dim=1)  # [B, L, HC]
    means = (attention.mT @ memory).unflatten(1, (heads, classes))  # [B, H, C, d]
    values = torch.einsum("bhcd,hed->bche", means, to_value.unflatten(0, by_head))
    return layer.out_proj(values.flatten(2) + value_bias)
