"""The assembled model, cut in three so that no frame is encoded more often than it must be."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from spirit.errors import InputError
from spirit.models.backbones import Backbone
from spirit.models.card import Card
from spirit.models.heads import FlatHead, Outputs, PhaseHead, SpiritHead
from spirit.models.layers import in_clips
from spirit.models.sequence import SEQUENCE_MODELS, SequenceModel


class Recogniser(nn.Module):
    """`decide(tokens(frozen(pixels)), index)` gives the logits of B clips over U distinct frames.

    A phase model's `sequence` then takes the clips' features.
    """

    def __init__(self, card: Card, backbone: Backbone) -> None:
        super().__init__()
        if backbone.sees_clips and card.task == "triplets":
            raise InputError(f"{card.model.backbone} gives no patch grid; it is for phases only")
        backbone.freeze(card.model.frozen_blocks)
        heads: dict[str, type[SpiritHead | FlatHead]] = {"spirit": SpiritHead, "flat": FlatHead}
        self.card, self.backbone = card, backbone
        head = PhaseHead if card.task == "phases" else heads[card.model.head]
        self.head: SpiritHead | FlatHead | PhaseHead = head(card, backbone.width)
        self.grid = card.model.grid if isinstance(self.head, SpiritHead) else 1
        self.sequence: SequenceModel | None = None
        if card.sequence:
            self.attach_sequence(card)

    def attach_sequence(self, card: Card) -> SequenceModel:
        assert card.sequence
        self.card = card
        self.sequence = SEQUENCE_MODELS[card.sequence](
            self.backbone.width, len(card.classes.phases)
        )
        return self.sequence

    @property
    def fixed_tokens(self) -> bool:
        """Whether `frozen` already gives the tokens, which training then never changes."""
        return self.backbone.wholly_frozen and not self.backbone.sees_clips

    @torch.no_grad()
    def frozen(self, pixels: Tensor) -> Tensor:
        """uint8 [U, H, W, 3] through the frozen blocks, which a teacher and a student share."""
        hidden = self.backbone.lower(pixels)
        return self._pooled(hidden) if self.fixed_tokens else hidden

    def tokens(self, hidden: Tensor) -> Tensor:
        """Through the trainable blocks and pooling (Eq. 1): [U, N, D]."""
        return hidden if self.fixed_tokens or self.backbone.sees_clips else self._pooled(hidden)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.tokens(self.frozen(pixels))

    def decide(self, tokens: Tensor, index: Tensor) -> Outputs:
        if self.backbone.sees_clips:
            tokens = self.backbone.clips(in_clips(tokens, index))[:, None]
            index = torch.arange(len(index), device=index.device)[:, None]
        return self.head(tokens, index)

    def forward(self, hidden: Tensor, index: Tensor) -> Outputs:
        return self.decide(self.tokens(hidden), index)

    def _pooled(self, hidden: Tensor) -> Tensor:
        grid = self.backbone.upper(hidden)
        return adaptive_avg_pool2d(grid, self.grid).flatten(2).mT
