"""What stands for the backbone of a model that reads the features in `data.features`."""

from __future__ import annotations

from torch import Tensor, nn

from spirit.errors import InputError
from spirit.models.backbones.base import Backbone
from spirit.models.card import Architecture


class GivenFeatures(Backbone):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(nn.Identity(), [], architecture)
        self.width = architecture.options["width"]

    def lower(self, pixels: Tensor) -> Tensor:
        raise InputError("a model that was trained on data.features cannot read frames")
