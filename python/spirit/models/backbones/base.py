"""What every backbone offers: a frozen part, a trainable part, and blocks in order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from spirit.errors import InputError
from spirit.models.backbones.wrapping import Function, wrap_method
from spirit.models.card import Architecture

# How most published backbones expect their RGB values, from 0 to 1, to be standardised.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """`upper(lower(pixels))` maps uint8 [U, H, W, 3] to a grid [U, D, h, w].

    `lower` has no trainable parameter. A network that cannot be cut at a block runs wholly in
    `upper`. A video network runs in `clips` instead, on what `upper` passes through.

    Attributes:
        token_tap: A transformer's last tokens pass through this, so a hook finds the class token.
    """

    width: int
    mean: Tensor
    std: Tensor
    sees_clips = False

    def __init__(
        self, net: nn.Module, blocks: Sequence[nn.Module], architecture: Architecture
    ) -> None:
        super().__init__()
        self.net = net
        self.blocks = tuple(blocks)
        self.architecture = architecture
        self.frozen_blocks = 0
        self.token_tap = nn.Identity()
        for name in ("mean", "std"):
            values = 255 * torch.tensor(getattr(architecture, name)).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def lower(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2) - self.mean) / self.std

    def upper(self, hidden: Tensor) -> Tensor:
        return hidden

    def clips(self, frames: Tensor) -> Tensor:
        """[B, T, 3, H, W] -> [B, D]."""
        raise TypeError("an image backbone takes no clips")

    @property
    def has_class_token(self) -> bool:
        names = (name for name, _ in self.net.named_parameters())
        found = any(name.endswith(("cls_token", "class_embedding")) for name in names)
        return found and not self.sees_clips

    def tokens_as_grid(self, tokens: Tensor, rows: int, columns: int) -> Tensor:
        """[U, N, D], of which the patches come last and any class token first -> [U, D, h, w]."""
        patches = self.token_tap(tokens)[:, -rows * columns :]
        return patches.mT.unflatten(2, (rows, columns))

    @property
    def wholly_frozen(self) -> bool:
        return self.frozen_blocks >= len(self.blocks)

    def depths(self) -> dict[nn.Parameter, int]:
        """Return each parameter's block. Those outside one go with the next, or with the last."""
        inside = {p: k for k, block in enumerate(self.blocks) for p in block.parameters()}
        depths = {}
        depth = len(self.blocks) - 1
        for parameter in reversed(list(self.net.parameters())):
            depths[parameter] = depth = inside.get(parameter, depth)
        return depths

    def freeze(self, blocks: int | Literal["all"]) -> None:
        self.frozen_blocks = len(self.blocks) if blocks == "all" else min(blocks, len(self.blocks))
        for parameter, depth in self.depths().items():
            if depth < self.frozen_blocks:
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Backbone:
        """Keep frozen layers as they are in evaluation: no dropout, and fixed statistics."""
        super().train(mode)
        if not mode:
            return self
        for module in self.net.modules():
            trainable = [parameter.requires_grad for parameter in module.parameters()]
            if trainable and not any(trainable):
                module.eval()
        return self

    def checkpoint_activations(self) -> None:
        for block in self.blocks[self.frozen_blocks :]:
            wrap_method(block, "forward", _checkpointed)


def _checkpointed(forward: Function, block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return checkpoint(partial(forward, block), *args, use_reentrant=False, **kwargs)


class WholeImageBackbone(Backbone):
    """Any network that gives a grid of features, or patch tokens after a few others."""

    def probe(self, size: tuple[int, int]) -> None:
        """Learn the width, and fix the parameters that the grid does not depend on."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        with torch.enable_grad():
            grid = self.eval().upper(self.lower(torch.zeros(1, *size, 3, dtype=torch.uint8)))
        reached = set()
        nodes = [grid.grad_fn]
        while nodes:
            node = nodes.pop()
            if node is not None and node not in reached:
                reached.add(node)
                nodes += [following for following, _ in node.next_functions]
        used = {getattr(node, "variable", None) for node in reached}
        for parameter in parameters:
            parameter.requires_grad_(parameter in used)
        self.width = grid.shape[1]

    def as_grid(self, features: Tensor, size: Sequence[int], patch: int | None) -> Tensor:
        if features.ndim == 4:
            return features
        if features.ndim == 3:
            for stride in (patch or 32, 32, 16):
                rows, columns = size[0] // stride, size[1] // stride
                # These are a class token and registers, if the stride is right.
                other_tokens = features.shape[1] - rows * columns
                if rows * columns > 0 and 0 <= other_tokens <= 8:
                    return self.tokens_as_grid(features, rows, columns)
        raise InputError(f"{self.architecture.name}: gives no patch grid at size {list(size)}")
