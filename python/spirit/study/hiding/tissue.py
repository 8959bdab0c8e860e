"""How one recording shows tissue, learnt from its frames that are certainly inside the body.

Every comparison is with those frames, so the camera's colour balance cancels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from spirit.study.hiding.pictures import Floats, Pixels, without_green_overlay

# A recording's channels are scaled until its tissue has this mean colour, which is a usual one.
TISSUE_COLOUR = np.array([0.45, 0.23, 0.21], np.float32)
# Darker pixels have no colour to go by.
LIT = 0.03
NEIGHBOURS = 3


class Tissue:
    """The colour and the look of a recording's tissue.

    Args:
        references: Pictures that certainly show the inside of the body.
        embed: Turns pictures into tokens [N, D] of length 1.
    """

    def __init__(
        self, references: Sequence[Pixels], embed: Callable[[Sequence[Floats]], Floats]
    ) -> None:
        colours = [without_green_overlay(picture).mean(axis=(0, 1)) for picture in references]
        self._gains = TISSUE_COLOUR / np.mean(colours, axis=0)
        corrected = [self.corrected(picture) for picture in references]
        # The palest twentieth of these pixels are instruments and highlights, which are grey.
        redness = np.concatenate([_redness(picture) for picture in corrected])
        self._least_redness = np.quantile(redness, 0.05) + 0.03
        self._tokens = embed(corrected)

    def corrected(self, picture: Pixels) -> Floats:
        """Return a picture, from 0 to 1, as a camera with a usual colour balance would show it."""
        return np.clip(without_green_overlay(picture) * self._gains, 0, 1)

    def red_share(self, corrected: Floats) -> float:
        """Return the share of a picture's lit pixels that are as red as this recording's tissue."""
        redness = _redness(corrected)
        return float((redness > self._least_redness).sum() / max(len(redness), 1))

    def likeness(self, token: Floats) -> float:
        """Return a picture's mean cosine with the references that are most like it."""
        return float(np.sort(self._tokens @ token)[-NEIGHBOURS:].mean())


def _redness(corrected: Floats) -> Floats:
    """Return the log ratio of red to the other two channels, for some of the lit pixels."""
    pixels = corrected[::4, ::4]
    red, green, blue = np.log(pixels[pixels.mean(axis=2) > LIT]).T
    return red - (green + blue) / 2
