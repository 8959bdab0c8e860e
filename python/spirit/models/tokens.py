"""From a backbone's feature maps to the tokens that a head asked for (Eq. 1)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, interpolate, layer_norm

from spirit.errors import InputError
from spirit.models.backbones import Backbone

OUTPUT = -1
# The share of a transformer's blocks after which `TwoDepthTokeniser` reads it first.
MIDDLE = 7 / 12


class Tokeniser:
    """Runs a backbone's trainable part, and pools the stages that a head reads.

    One stage gives tokens [U, N, D]. Several are packed into one row, [U, 1, total], so that
    caching and streaming need not know of them; `Head.feature_maps` unpacks it.

    Several tokenisers may `pool` one pass through their backbone, since each has its own hooks.
    """

    def __init__(
        self,
        backbone: Backbone,
        size: tuple[int, int],
        stages: Sequence[int] = (OUTPUT,),
        grid: int | None = 1,
    ) -> None:
        self.backbone = backbone
        self.size = size
        self.stages = tuple(stages)
        self.grid = grid
        self._tapped: dict[object, Any] = {}
        for stage in set(self.stages) - {OUTPUT}:
            if not 0 <= stage < len(backbone.blocks):
                raise InputError(f"{backbone.architecture.name}: has no stage {stage}")
            self._tap(stage, backbone.blocks[stage])

    @cached_property
    def shapes(self) -> list[tuple[int, int, int]]:
        """(channels, height, width) of each stage, after pooling."""
        backbone = self.backbone
        if self.grid and self.stages == (OUTPUT,):
            return [(backbone.width, self.grid, self.grid)]
        with torch.no_grad():
            pixels = torch.zeros(1, *self.size, 3, dtype=torch.uint8)
            maps = self._maps(backbone.eval().upper(backbone.lower(pixels)))
        return [(m.shape[1], m.shape[2], m.shape[3]) for m in maps]

    @property
    def shape(self) -> tuple[int, int]:
        """(N, D) of one frame's tokens."""
        if len(self.shapes) > 1:
            return 1, sum(channels * height * width for channels, height, width in self.shapes)
        channels, height, width = self.shapes[0]
        return height * width, channels

    @property
    def is_one_token(self) -> bool:
        return self.grid == 1 and self.stages == (OUTPUT,)

    @property
    def form(self) -> object:
        """Identify this kind of token among those of one backbone, for the cache's keys."""
        return self.grid if self.stages == (OUTPUT,) else (self.grid, self.stages)

    def __call__(self, hidden: Tensor, pixels: Tensor | None = None) -> Tensor:
        return self.pool(self.backbone.upper(hidden), pixels)

    def pool(self, output: Tensor, pixels: Tensor | None = None) -> Tensor:
        """Return the tokens of the backbone's latest pass, which gave `output` [U, D, h, w]."""
        stages = [feature_map.flatten(2).mT for feature_map in self._maps(output)]
        if len(stages) == 1:
            return stages[0]
        return torch.cat([tokens.flatten(1) for tokens in stages], dim=1)[:, None]

    def _maps(self, output: Tensor) -> list[Tensor]:
        tapped, maps = self._take_tapped(len(output)), []
        is_channels_last = getattr(self.backbone.net, "output_fmt", None) == "NHWC"
        for stage in self.stages:
            feature_map = output if stage == OUTPUT else tapped.get(stage)
            if feature_map is None or feature_map.ndim != 4:
                raise InputError(
                    f"{self.backbone.architecture.name}: its stages are not feature maps, as this "
                    "head needs; choose a convolutional model.backbone, such as resnet18"
                )
            if is_channels_last and stage != OUTPUT:
                feature_map = feature_map.permute(0, 3, 1, 2)
            maps.append(adaptive_avg_pool2d(feature_map, self.grid) if self.grid else feature_map)
        return maps

    def _tap(self, name: object, module: nn.Module) -> None:
        module.register_forward_hook(partial(self._note_output, name))

    def _note_output(self, name: object, _module: object, _inputs: object, output: object) -> None:
        self._tapped[name] = output[0] if isinstance(output, tuple) else output

    def _take_tapped(self, count: int) -> dict[object, Tensor]:
        """Return what the hooks saw, without the rows that pad a compiled backbone's batch."""
        tapped, self._tapped = self._tapped, {}
        return {name: rows[:count] for name, rows in tapped.items() if isinstance(rows, Tensor)}


class ClassTokeniser(Tokeniser):
    """One token: the backbone's class token or, if it has none, its mean patch."""

    def __init__(self, backbone: Backbone, size: tuple[int, int]) -> None:
        super().__init__(backbone, size)
        self._has_class_token = backbone.has_class_token
        if self._has_class_token:
            self._tap("tokens", backbone.token_tap)

    @property
    def form(self) -> object:
        return "class token" if self._has_class_token else super().form

    def _class_token(self, output: Tensor) -> Tensor | None:
        """Return [U, 1, D], if the backbone's tokens begin with one that is not a patch."""
        tokens = self._take_tapped(len(output)).get("tokens")
        patches = output.shape[2] * output.shape[3]
        return tokens[:, :1] if tokens is not None and tokens.shape[1] > patches else None

    def pool(self, output: Tensor, pixels: Tensor | None = None) -> Tensor:
        token = self._class_token(output)
        return super().pool(output) if token is None else token


class InstrumentTokeniser(ClassTokeniser):
    """One token of twice the width: the mean of a frame's grey patches, and then its class token.

    A backbone without a class token gives its mean patch instead. If some blocks are trained, the
    pixels are gone by then, and all patches count alike: those blocks can learn where to look.
    """

    @cached_property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [(2 * self.backbone.width, 1, 1)]

    @property
    def form(self) -> object:
        return "instruments", self.backbone.wholly_frozen

    def pool(self, output: Tensor, pixels: Tensor | None = None) -> Tensor:
        grid, width = output, self.backbone.width
        if (token := self._class_token(output)) is not None:
            patches = output.flatten(2).mT
            joined = torch.cat([patches, token.expand_as(patches)], dim=2)
            grid = joined.mT.unflatten(2, output.shape[2:])
        grid = grid.float()
        own = grid[:, :width]
        if pixels is not None:
            weights = greyness(pixels, grid.shape[2:])
            own = own * weights / weights.mean(dim=(2, 3), keepdim=True)
        return torch.cat([own, grid[:, -width:]], dim=1).mean(dim=(2, 3))[:, None]


def greyness(pixels: Tensor, grid: Sequence[int]) -> Tensor:
    """uint8 [U, H, W, 3] -> [U, 1, rows, columns]: near 1 for a patch that is lit, and not red."""
    colours, (rows, columns) = pixels.permute(0, 3, 1, 2).float(), grid
    patch = max(colours.shape[2] // rows, 1), max(colours.shape[3] // columns, 1)
    if colours.shape[2:] != (rows * patch[0], columns * patch[1]):
        colours = interpolate(colours, (rows * patch[0], columns * patch[1]))
    colours = avg_pool2d(colours, patch)
    red, green = colours[:, :1], colours[:, 1:2]
    is_lit = torch.sigmoid((colours.amax(dim=1, keepdim=True) - 30) / 5)
    redness = ((red - green) / (red + green + 10)).clamp(min=0)
    return is_lit * torch.exp(-redness / 0.05) + 1e-6


class TwoDepthTokeniser(Tokeniser):
    """Every patch, as the sum of its normalised tokens after a middle block and after the last.

    The middle still has the colour and texture that tell instruments apart. A backbone whose blocks
    differ in shape, as a convolutional one's do, gives its output alone.
    """

    def __init__(self, backbone: Backbone, size: tuple[int, int]) -> None:
        super().__init__(backbone, size, grid=None)
        self._tap("middle", backbone.blocks[round(MIDDLE * len(backbone.blocks)) - 1])
        self._tap("last", backbone.blocks[-1])

    @property
    def form(self) -> object:
        return "two depths"

    def _maps(self, output: Tensor) -> list[Tensor]:
        count, width, rows, columns = output.shape
        tapped = self._take_tapped(count)
        middle, last = tapped.get("middle"), tapped.get("last")
        if middle is None or last is None:
            return [output]
        if last.ndim != 3 or middle.shape != last.shape or last.shape[2] != width:
            return [output]
        summed = layer_norm(middle.float(), (width,)) + layer_norm(last.float(), (width,))
        return [summed[:, -rows * columns :].mT.unflatten(2, (rows, columns))]


class TwoDepthAndGridTokeniser(TwoDepthTokeniser):
    """Every patch at two depths, followed by the output's tokens, pooled to a grid."""

    def __init__(self, backbone: Backbone, size: tuple[int, int], pooled_side: int) -> None:
        super().__init__(backbone, size)
        self.pooled_side = pooled_side

    @property
    def form(self) -> object:
        return super().form, self.pooled_side

    def _maps(self, output: Tensor) -> list[Tensor]:
        return [*super()._maps(output), adaptive_avg_pool2d(output, self.pooled_side)]
