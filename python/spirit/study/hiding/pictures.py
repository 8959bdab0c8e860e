"""From a frame to the picture that is judged: its centre, with the camera's colours taken out."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, zoom

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
# (left, top, right, bottom), as shares of the frame's width and height.
Region = tuple[float, float, float, float]

SIDE = 224
# A black border is darker than this, even after compression.
BORDER_LEVEL = 30
# A picture whose values span less than this shows nothing, like a frame that was blacked out.
BLANK_RANGE = 12
# In pixels of a picture. With more, tissue looks less like itself too.
COLOUR_BLUR = 4


def resized(frame: Pixels, side: int, region: Region = (0, 0, 1, 1)) -> Pixels:
    height, width = frame.shape[:2]
    left, top, right, bottom = region
    box = left * width, top * height, right * width, bottom * height
    image = Image.fromarray(frame).resize((side, side), Image.Resampling.BICUBIC, box, 2)
    return np.asarray(image)


def is_blank(picture: Pixels) -> bool:
    return bool(max(np.ptp(picture[..., channel]) for channel in range(3)) < BLANK_RANGE)


def is_blurred(picture: Pixels) -> bool:
    """Whether a picture has next to no local contrast, as when something touches the lens."""
    light = picture[::4, ::4].mean(axis=2)
    return bool(np.abs(light - gaussian_filter(light, 1.5)).mean() < 0.015 * (light.mean() + 20))


def find_centre(frames: list[Pixels]) -> Region:
    """Return the middle three quarters of what is not black border in some frames of one size.

    The rest is left out because a scope's round edge makes a theatre look like an operation.
    """
    left, top, right, bottom = 0.0, 0.0, 1.0, 1.0
    lit = [frame.max(axis=2) > BORDER_LEVEL for frame in frames]
    if lit:
        often_lit = np.mean(lit, axis=0) > 0.2
        rows = np.flatnonzero(often_lit.mean(axis=1) > 0.2)
        columns = np.flatnonzero(often_lit.mean(axis=0) > 0.2)
        if len(rows) and len(columns):
            height, width = often_lit.shape
            top, bottom = float(rows[0] / height), float((rows[-1] + 1) / height)
            left, right = float(columns[0] / width), float((columns[-1] + 1) / width)
    inset_x, inset_y = (right - left) / 8, (bottom - top) / 8
    return left + inset_x, top + inset_y, right - inset_x, bottom - inset_y


def locally_balanced(picture: Pixels) -> Floats:
    """Take the white balance, the exposure and any green overlay out of a picture.

    Each channel is divided by its own mean nearby, which cancels any gain that the camera gave it.
    The result is [SIDE, SIDE, 3], from 0 to 1.
    """
    pixels = without_green_overlay(picture)
    nearby = zoom(gaussian_filter(pixels[::4, ::4], (7, 7, 0)), (4, 4, 1), order=0)
    # Some of the whole picture's mean keeps a dark corner from being raised to noise.
    illumination = 0.8 * nearby + 0.2 * pixels.mean(axis=(0, 1))
    return _with_smooth_colours(np.clip(0.4 * pixels / illumination, 0, 1))


def _with_smooth_colours(picture: Floats) -> Floats:
    """Blur the colours and keep the detail in brightness.

    A codec stores colours coarsely. Once a weak channel is raised, its errors show as coloured
    blotches, which make a theatre look like tissue.
    """
    brightness = picture.mean(axis=2, keepdims=True)
    colours = gaussian_filter(picture - brightness, (COLOUR_BLUR, COLOUR_BLUR, 0))
    return np.clip(brightness + colours, 0, 1)


def without_green_overlay(picture: Pixels) -> Floats:
    """Give pixels that are far greener than the rest, as fluorescence is shown, the usual green."""
    # Adding 1 keeps ratios finite where a channel is black.
    red, green, blue = np.moveaxis(picture.astype(np.float32) + 1, 2, 0)
    # Green drapes are bluish too, so an overlay must stand out from red and from blue.
    from_red, from_blue = (other * np.quantile(green / other, 0.25) for other in (red, blue))
    is_overlay = green > 1.7 * np.maximum(from_red, from_blue)
    green = np.where(is_overlay, np.sqrt(from_red * from_blue), green)
    return np.stack([red, green, blue], axis=2).astype(np.float32)
