"""A backbone from the user's own code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from spirit.config import options as declared
from spirit.config.plugins.registries import BACKBONES
from spirit.config.schema import Model
from spirit.models.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, WholeImageBackbone
from spirit.models.card import Architecture
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.models.pretrained.downloads import Source


class ImageEncoder(nn.Module):
    """`forward` maps normalised images [U, 3, H, W] to feature maps [U, D, h, w].

    Attributes:
        Options: What the config may set in `model.backbone_options`.
        mean: Of the red, green and blue that the network expects, from 0 to 1.
        std: Likewise.
    """

    Options: ClassVar[type[declared.Options]] = declared.Options
    mean: ClassVar[tuple[float, float, float]] = IMAGENET_MEAN
    std: ClassVar[tuple[float, float, float]] = IMAGENET_STD

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.options = options

    def stages(self) -> Sequence[nn.Module]:
        """Return the blocks that `model.frozen_blocks` counts; by default, the layers."""
        return [child for child in self.children() if list(child.parameters())] or [self]

    def load_pretrained(self) -> None:
        """Load published weights, if there are any. Opening a trained model never calls this."""


class CustomBackbone(WholeImageBackbone):
    net: ImageEncoder

    def __init__(self, architecture: Architecture, size: tuple[int, int]) -> None:
        encoder = BACKBONES.find(architecture.name)
        key = "model.backbone_options"
        net = encoder(declared.parse_options(encoder.Options, architecture.options, key))
        super().__init__(net, net.stages(), architecture)
        self.probe(size)

    def upper(self, hidden: Tensor) -> Tensor:
        return self.as_grid(self.net(hidden), hidden.shape[2:], None)


def sources(model: Model) -> list[Source]:
    """What `load_pretrained` reads is known only to its author."""
    return []


def create(model: Model, size: tuple[int, int]) -> Backbone:
    encoder = BACKBONES.find(model.backbone)
    architecture = Architecture(
        library="custom",
        name=model.backbone,
        options=model.backbone_options,
        mean=encoder.mean,
        std=encoder.std,
    )
    backbone = CustomBackbone(architecture, size)
    if model.backbone_weights:
        load_strictly(backbone.net, read_tensors(model.backbone_weights), model.backbone_weights)
    elif model.pretrained:
        backbone.net.load_pretrained()
    return backbone
