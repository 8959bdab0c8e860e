"""From a backbone's feature maps to the tokens that a head asked for (Eq. 1)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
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

    Attributes:
        shapes: (channels, height, width) of each stage, after pooling.
    """

    def __init__(
        self,
        backbone: Backbone,
        size: tuple[int, int],
        stages: Sequence[int],
        grid: int | None,
        class_token: bool = False,
    ) -> None:
        self.backbone = backbone
        self.stages = tuple(stages)
        self.grid = grid
        backbone.gives_class_token = class_token and self.is_one_token and backbone.has_class_token
        self._maps: dict[int, Tensor] = {}
        for stage in set(self.stages) - {OUTPUT}:
            if not 0 <= stage < len(backbone.blocks):
                raise InputError(f"{backbone.architecture.name}: has no stage {stage}")
            backbone.blocks[stage].register_forward_hook(partial(self._keep_map, stage))
        if grid and self.stages == (OUTPUT,):
            self.shapes = [(backbone.width, grid, grid)]
        else:
            self.shapes = self._measure(size)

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
        """Name the tokens that come of one backbone, for comparing and caching them."""
        if self.backbone.gives_class_token:
            return "class token"
        return self.grid if self.stages == (OUTPUT,) else (self.grid, self.stages)

    def __call__(self, hidden: Tensor, pixels: Tensor | None = None) -> Tensor:
        stages = [feature_map.flatten(2).mT for feature_map in self._pooled(hidden)]
        if len(stages) == 1:
            return stages[0]
        return torch.cat([tokens.flatten(1) for tokens in stages], dim=1)[:, None]

    def _pooled(self, hidden: Tensor) -> list[Tensor]:
        self._maps[OUTPUT] = self.backbone.upper(hidden)
        maps = [self._maps.get(stage) for stage in self.stages]
        self._maps.clear()
        pooled = []
        for feature_map in maps:
            if not isinstance(feature_map, Tensor) or feature_map.ndim != 4:
                raise InputError(
                    f"{self.backbone.architecture.name}: its stages are not feature maps, as this "
                    "head needs; choose a convolutional model.backbone, such as resnet18"
                )
            # A compiled backbone pads its batch.
            feature_map = feature_map[: len(hidden)]
            pooled.append(adaptive_avg_pool2d(feature_map, self.grid) if self.grid else feature_map)
        return pooled

    def _keep_map(self, stage: int, _block: object, _inputs: object, output: Tensor) -> None:
        channels_last = getattr(self.backbone.net, "output_fmt", None) == "NHWC"
        self._maps[stage] = output.permute(0, 3, 1, 2) if channels_last else output

    @torch.no_grad()
    def _measure(self, size: tuple[int, int]) -> list[tuple[int, int, int]]:
        pixels = torch.zeros(1, *size, 3, dtype=torch.uint8)
        maps = self._pooled(self.backbone.eval().lower(pixels))
        return [(m.shape[1], m.shape[2], m.shape[3]) for m in maps]


class InstrumentTokeniser(Tokeniser):
    """One token of twice the width: the mean of a frame's grey patches, and then its class token.

    A backbone without a class token gives its mean patch instead. If some blocks are trained, the
    pixels are gone by then, and all patches count alike: those blocks can learn where to look.
    """

    def __init__(self, backbone: Backbone, size: tuple[int, int]) -> None:
        super().__init__(backbone, size, (OUTPUT,), 1)
        backbone.appends_class_token = backbone.has_class_token
        self.shapes = [(2 * backbone.width, 1, 1)]

    @property
    def form(self) -> object:
        return "instruments", self.backbone.wholly_frozen

    def __call__(self, hidden: Tensor, pixels: Tensor | None = None) -> Tensor:
        grid, width = self.backbone.upper(hidden)[: len(hidden)].float(), self.backbone.width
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
        self._depths: dict[int, object] = {}
        blocks = backbone.blocks
        for depth, block in enumerate((blocks[round(MIDDLE * len(blocks)) - 1], blocks[-1])):
            block.register_forward_hook(partial(self._keep_depth, depth))
        super().__init__(backbone, size, (OUTPUT,), None)

    @property
    def form(self) -> object:
        return "two depths"

    def _keep_depth(self, depth: int, _block: object, _inputs: object, output: object) -> None:
        self._depths[depth] = output[0] if isinstance(output, tuple) else output

    def _pooled(self, hidden: Tensor) -> list[Tensor]:
        (output,) = super()._pooled(hidden)
        middle, last = self._depths.pop(0, None), self._depths.pop(1, None)
        _, width, rows, columns = output.shape
        if not (isinstance(middle, Tensor) and isinstance(last, Tensor)):
            return [output]
        if last.ndim != 3 or middle.shape != last.shape or last.shape[2] != width:
            return [output]
        summed = layer_norm(middle.float(), (width,)) + layer_norm(last.float(), (width,))
        return [self.backbone.tokens_as_grid(summed[: len(hidden)], rows, columns)]
