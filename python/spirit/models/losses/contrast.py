"""The contrastive terms of TERL and CurConMix.

Every shape is fixed and nothing is read back, so masks stand where a GPU would otherwise wait.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

# The triplet of a place in the queue, or of a batch's slot, that holds no instance.
EMPTY = -1


def masked_mean(values: Tensor, counted: Tensor) -> Tensor:
    """Average `values` where `counted`; 0 if that is nowhere."""
    return torch.where(counted, values, 0).sum() / counted.sum().clamp(min=1)


class KeyQueue(nn.Module):
    """The latest unit keys, each with its triplet. One row past the end takes the empty slots."""

    rows: Tensor
    row_triplets: Tensor
    cursor: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("rows", torch.zeros(size + 1, width))
        self.register_buffer("row_triplets", torch.full((size + 1,), EMPTY))
        self.register_buffer("cursor", torch.tensor(0))

    @property
    def keys(self) -> Tensor:
        return self.rows[:-1]

    @property
    def triplets(self) -> Tensor:
        return self.row_triplets[:-1]

    def push(self, keys: Tensor, triplets: Tensor) -> None:
        """Put keys [N, D] in the places of the oldest, unless their triplet [N] is `EMPTY`."""
        filled = triplets != EMPTY
        count = filled.cumsum(dim=0)
        is_enqueued = filled & (count > count[-1] - self.size)
        places = torch.where(is_enqueued, (self.cursor + count - 1) % self.size, self.size)
        self.rows.index_copy_(0, places, normalize(keys))
        self.row_triplets.index_copy_(0, places, triplets)
        self.cursor.copy_((self.cursor + count[-1]) % self.size)

    def prototypes(self, membership: Tensor) -> Tensor:
        """Return each class's mean key, or zeros: [classes, D].

        Args:
            membership: [triplets, classes], with 1 where a triplet has that class.
        """
        members = membership[self.triplets] * (self.triplets != EMPTY)[:, None]
        return members.T @ self.keys / members.sum(dim=0).clamp(min=1)[:, None]


def queue_contrast(
    instances: Tensor,
    keys: Tensor,
    triplets: Tensor,
    queue: KeyQueue,
    positives: int,
    temperature: float,
) -> Tensor:
    """Pull each instance [N, D] to its own key, and to queued keys of its triplet, from the rest.

    Args:
        positives: How many of those queued keys are drawn, if there are as many.
    """
    instances = normalize(instances)
    to_key = (instances * normalize(keys)).sum(dim=1, keepdim=True)
    to_queue = (instances @ queue.keys.T).masked_fill(queue.triplets == EMPTY, -torch.inf)
    log_probabilities = (torch.cat([to_key, to_queue], dim=1) / temperature).log_softmax(dim=1)
    alike = (triplets[:, None] == queue.triplets) & (queue.triplets != EMPTY)
    random_ranks = torch.where(alike, torch.rand_like(to_queue), -1)
    random_ranks, drawn = random_ranks.topk(min(positives, queue.size), dim=1)
    of_drawn = torch.where(random_ranks >= 0, log_probabilities[:, 1:].gather(1, drawn), 0)
    losses = -(log_probabilities[:, 0] + of_drawn.sum(dim=1)) / (1 + (random_ranks >= 0).sum(dim=1))
    return masked_mean(losses, triplets != EMPTY)


def draw_hardest(hardness: Tensor, allowed: Tensor, pool: int, draws: Tensor) -> Tensor:
    """Draw from each row's `pool` hardest allowed columns: [B, N] -> columns [B, K].

    Args:
        draws: [B, K], even from 0 to 1. A row that allows no column gets any.
    """
    pool = min(pool, hardness.shape[1])
    hardest = hardness.masked_fill(~allowed, -torch.inf).topk(pool, dim=1).indices
    count = allowed.sum(dim=1, keepdim=True).clamp(1, pool)
    return hardest.gather(1, (draws * count).long().minimum(count - 1))


def candidate_contrast(anchors: Tensor, candidates: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy of anchors [B, D] over candidates [B, K, D]. The first is right."""
    cosines = (normalize(anchors)[:, None] * normalize(candidates, dim=2)).sum(dim=2)
    return -(cosines / temperature).log_softmax(dim=1)[:, 0]
