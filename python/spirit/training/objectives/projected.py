"""A model together with a layer that only its training needs."""

from __future__ import annotations

from torch import Tensor, nn

from spirit.models.recogniser import Recogniser


class Projected(nn.Module):
    """The projector is trained with the model, and is in a stopped run's state but not its weights.

    `forward` gives the head's outputs and `feature`. An objective applies the projector to those.
    """

    def __init__(self, model: Recogniser, projector: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.projector = projector

    def forward(self, pixels: Tensor, index: Tensor) -> dict[str, Tensor]:
        return self.model.run_head(self.model.encode(pixels), index, with_feature=True)
