"""A frame that is about to be passed on."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Still(NamedTuple):
    """`note` says that the frame is hidden, or that nothing of its recording is."""

    pixels: NDArray[np.uint8]
    note: str | None
    sources: tuple[Path, ...]


# Gives the frame of a video, by its id, at a second.
StillAt = Callable[[str, float], Still]
