"""The SPIRIT head with a second branch, which matches every patch against prototypes.

The paper's attention needs many operations to learn where to look, and on a few it learns their
scenery instead. The prototypes are fitted in closed form, and learn from two operations.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from spirit.models.heads.base import HeadContext, Outputs
from spirit.models.heads.prototypes import (
    MIDPOINT,
    WIDTH,
    PrototypeHead,
    PrototypeOptions,
    SparseCodebook,
)
from spirit.models.heads.spirit.head import SpiritHead
from spirit.models.heads.spirit.options import SpiritOptions

PENALTY = 3
# The attention branch's share of the mean, where there are no validation videos to choose it.
DEFAULT_ATTENTION_SHARE = 0.1


class SpiritPlusHead(SpiritHead):
    """Takes a weighted mean of the two branches, and then multiplies each triplet by its parts."""

    reads_two_depths = True
    reads_grid_too = True
    takes_steps = False
    attention_share: Tensor

    def __init__(self, context: HeadContext, options: SpiritOptions) -> None:
        super().__init__(context, options)
        of_patches = replace(context, shapes=context.shapes[:1])
        self.matching = PrototypeHead(of_patches, PrototypeOptions(penalty=PENALTY), SparseCodebook)
        self.feature_width = self.matching.feature_width
        self.register_buffer("attention_share", torch.tensor(DEFAULT_ATTENTION_SHARE))

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        patches, grid = self.patches_and_grid(tokens)
        answers, codes = self.matching.regress(patches, index)
        for level, logits in super().forward(grid, index).items():
            as_answers = MIDPOINT + WIDTH * logits
            answers[level] = answers[level] + self.attention_share * (as_answers - answers[level])
        return self.matching.logits(answers) | {"feature": codes}

    def attention_maps(self, tokens: Tensor, index: Tensor) -> Outputs:
        _, grid = self.patches_and_grid(tokens)
        return super().attention_maps(grid, index)

    def patches_and_grid(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Unpack what each branch reads: every patch at two depths, and the paper's pooled grid."""
        patches, grid = (feature_map.flatten(2).mT for feature_map in self.feature_maps(tokens))
        return patches, grid

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        of_matching = self.matching.per_class_parameters()
        renamed = {f"matching.{name}": classes for name, classes in of_matching.items()}
        return {**super().per_class_parameters(), **renamed}
