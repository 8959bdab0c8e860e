"""What a frame's colours and texture say about where the scope is. It needs no model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

Pixels = NDArray[np.uint8]
# (left, top, right, bottom), as Pillow has it.
Region = tuple[float, float, float, float]

# Nine of DINOv2's patches.
SIDE = 126
# Darker pixels have no colour to go by.
LIT = 35


def picture_in(frames: Pixels) -> Region:
    """Return what is not black border in most of some frames [N, H, W, 3]."""
    lit = (frames.max(axis=3) > LIT).mean(axis=0) > 0.2
    rows, columns = np.flatnonzero(lit.mean(axis=1) > 0.2), np.flatnonzero(lit.mean(axis=0) > 0.2)
    if not (len(rows) and len(columns)):
        return 0, 0, lit.shape[1], lit.shape[0]
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def has_round_edge(frames: Pixels, picture: Region) -> bool:
    """Whether the picture's corners are black and its centre is not, as through a scope."""
    small = np.stack([_resized(frame, picture, 16) for frame in frames]).max(axis=3)
    corners = small[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    # The circle may be off centre, or a corner may have lettering.
    black = (np.quantile(corners, 0.9, axis=0) < 24).sum()
    return bool(black >= 3 and np.median(small[:, 4:12, 4:12]) > 2 * LIT)


def centre_of(frame: Pixels, picture: Region) -> Pixels:
    """Cut out the middle three quarters. A scope's round edge makes any two frames look alike."""
    left, top, right, bottom = picture
    x, y = (right - left) / 8, (bottom - top) / 8
    return _resized(frame, (left + x, top + y, right - x, bottom - y), SIDE)


def _resized(frame: Pixels, region: Region, side: int) -> Pixels:
    image = Image.fromarray(frame).resize((side, side), Image.Resampling.BILINEAR, region)
    return np.asarray(image)


@dataclass(frozen=True)
class Signs:
    """Shares of a frame's centre, and its detail.

    Attributes:
        crimson: The red of blood and of tissue in shadow. Skin is more yellow.
        drapes: Blue or green.
        grey: Without colour, as the wall of a trocar and a specimen bag are.
        detail: Mean local contrast, relative to the brightness.
    """

    crimson: float
    drapes: float
    grey: float
    detail: float

    @classmethod
    def of(cls, centre: Pixels) -> Signs:
        pixels = centre[::3, ::3].astype(np.float32)
        red, green, blue = np.moveaxis(pixels, 2, 0)
        most, light = pixels.max(axis=2), pixels.mean(axis=2)
        lit = most > LIT
        count = max(int(lit.sum()), 1)
        return cls(
            float(_is_crimson(pixels).mean()),
            float((lit & (np.maximum(green, blue) > 1.25 * red)).sum() / count),
            float((lit & (most < 1.2 * pixels.min(axis=2))).sum() / count),
            float(np.abs(light - gaussian_filter(light, 1.5)).mean() / (light.mean() + 20)),
        )


def _is_crimson(pixels: NDArray[np.float32]) -> NDArray[np.bool_]:
    red, green, blue = np.moveaxis(pixels, 2, 0)
    is_red = (red > 12) & (red > 1.5 * green) & (red > 1.25 * blue)
    return is_red & (green - blue < 0.25 * (red - blue))


def looks_like_tissue(centre: Pixels) -> bool:
    """Whether it is red nearly all over, partly crimson, and softly shaded. A drawing is flat."""
    pixels = centre.astype(np.float32)
    crimson, lit = _is_crimson(pixels), centre.max(axis=2) > LIT
    reddish = lit & (pixels[..., 0] > 1.15 * pixels[..., 1:].max(axis=2))
    if crimson.mean() < 0.15 or reddish.sum() < 0.6 * lit.sum():
        return False
    light = gaussian_filter(pixels.mean(axis=2), 1)
    shading = np.abs(light - gaussian_filter(light, 2)) / (light + 20)
    return bool(0.007 <= np.median(shading[crimson]) <= 0.06)
