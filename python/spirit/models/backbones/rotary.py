"""DINOv3's rotary position embedding (RoPE), computed on the model's device."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from timm.layers.pos_embed_sincos import make_coords_dinov3
from torch import Tensor, nn

from spirit.errors import InputError

# Keys of `model.backbone_options`, named as in timm, and the value at which each does nothing.
AUGMENTATIONS = {"rope_shift_coords": 0, "rope_jitter_coords": 1, "rope_rescale_coords": 1}


def _strength(options: Mapping[str, Any], key: str) -> float:
    least = AUGMENTATIONS[key]
    value = least if options.get(key) is None else options[key]
    if type(value) not in (int, float) or not least <= value < math.inf:
        raise InputError(f"model.backbone_options: {key} must be a number from {least} up")
    return value


class Rotary(nn.Module):
    """Takes the place of timm's module, which builds the coordinates on the host at every call.

    Args:
        rope: timm's module.
        grid: The patches' rows and columns.
        options: The backbone's options, which may turn on `AUGMENTATIONS`.
        stores_periods: Whether the periods are part of the weights.
    """

    periods: Tensor
    coordinates: Tensor

    def __init__(
        self, rope: Any, grid: tuple[int, int], options: Mapping[str, Any], stores_periods: bool
    ) -> None:
        super().__init__()
        self.grid = tuple(grid)
        self.rotate_half = rope.rotate_half
        self.shift = _strength(options, "rope_shift_coords")
        self.log_jitter = math.log(_strength(options, "rope_jitter_coords"))
        self.log_rescale = math.log(_strength(options, "rope_rescale_coords"))
        coordinates = make_coords_dinov3(
            *grid, rope.normalize_coords, rope.grid_indexing, rope.grid_offset
        )  # [h * w, 2], from -1 to 1
        self.register_buffer("periods", rope.periods, persistent=stores_periods)
        self.register_buffer("coordinates", coordinates.to(rope.periods, copy=True), False)

    @property
    def augments(self) -> bool:
        return any((self.shift, self.log_jitter, self.log_rescale))

    def get_embed(self, shape: Sequence[int] | None = None) -> Tensor:
        """Return the sines and then the cosines, [h * w, 2 * head width]. timm calls this."""
        if shape is not None and tuple(shape) != self.grid:
            raise ValueError(f"the backbone was built for {self.grid} patches, not {shape}")
        return self._embed(self.coordinates)

    def draw_embed(self) -> Tensor:
        """Return the embedding of randomly moved coordinates, as Meta's code does in training."""
        coordinates = self.coordinates
        if self.shift:
            coordinates = coordinates + self._uniform(2, self.shift)
        if self.log_jitter:
            coordinates = coordinates * self._uniform(2, self.log_jitter).exp()
        if self.log_rescale:
            coordinates = coordinates * self._uniform(1, self.log_rescale).exp()
        return self._embed(coordinates)

    def _uniform(self, count: int, bound: float) -> Tensor:
        return self.coordinates.new_empty(count).uniform_(-bound, bound)

    def _embed(self, coordinates: Tensor) -> Tensor:
        angles = (2 * math.pi * coordinates[:, :, None] / self.periods).flatten(1)
        waves = angles.sin(), angles.cos()
        # Each angle turns a pair of channels, which are half a head apart, or else neighbours.
        if self.rotate_half:
            return torch.cat([wave.tile(2) for wave in waves], dim=1)
        return torch.cat(waves, dim=1).repeat_interleave(2, dim=1)
