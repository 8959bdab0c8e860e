"""The colour of each class, which is the same in every report, figure and review page."""

from __future__ import annotations

import colorsys

BLUE, ORANGE = "#1f6fb2", "#e07b1a"
# Light enough for black text, and visible on both white and dark pages.
_FIRST_COLOURS = (
    *("#5aa9f0", "#f2a541", "#58c596", "#e97f9b", "#b69cf2", "#e3d45c"),
    *("#57cfdc", "#d9926a", "#a4c960", "#c2c9d4", "#dd8fe0", "#8f9ff5"),
)
# In degrees of hue. Steps of this size keep neighbouring classes far apart in colour.
_GOLDEN_ANGLE = 137.5


def class_colours(count: int) -> list[str]:
    """Return "#rrggbb" for the classes 0 to `count` - 1. A colour depends on the id alone."""
    colours = list(_FIRST_COLOURS[:count])
    for id in range(len(colours), count):
        channels = colorsys.hls_to_rgb(id * _GOLDEN_ANGLE % 360 / 360, 0.68, 0.6)
        colours.append("#" + bytes(round(255 * channel) for channel in channels).hex())
    return colours
