"""What a `ClipLoader` yields, and what it says of the clips that it skips."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._extension import native


@dataclass(frozen=True)
class Batch:
    """B clips of T frames. `frames[index]` is the plain [B, T, H, W, 3] tensor.

    Attributes:
        frames: uint8 [U, H, W, 3]: each distinct (source, frame, augmentation) once.
        index: int64 [B, T] into `frames`.
        video: int64 [B]: the position of each clip's source.
        frame: int64 [B]: the number of each clip's anchor, by default its last frame.
        labels: For each target, an array with one row per clip.
        origin: int64 [U, 2]: the source, and the position in it, of each distinct frame.
        transform: float32 [B, 3, 3]: takes (x, y, 1) in the upright recording to the clip, through
            crop, scaling and augmentation. The first pixel reaches from 0 to 1. Labels are not
            moved: apply it to boxes and masks.
    """

    frames: NDArray[np.uint8]
    index: NDArray[np.int64]
    video: NDArray[np.int64]
    frame: NDArray[np.int64]
    labels: dict[str, NDArray[Any]]
    origin: NDArray[np.int64]
    transform: NDArray[np.float32]
    # Rows of a clip and a 2x3 matrix, which takes the clip's visible points into the unit square.
    _bounds: NDArray[np.float32] = field(
        default_factory=lambda: np.empty((0, 7), np.float32), repr=False
    )

    @cached_property
    def visible(self) -> NDArray[np.bool_]:
        """bool [B, H, W]: the pixels that show the recording, and not a filled-in border."""
        height, width = self.frames.shape[1:3]
        visible = np.ones((len(self.transform), height, width), bool)
        x = np.arange(width, dtype=np.float32) + 0.5
        y = np.arange(height, dtype=np.float32)[:, None] + 0.5
        for clip, *matrix in self._bounds:
            for along_x, along_y, offset in (matrix[:3], matrix[3:]):
                share = along_x * x + along_y * y + offset
                visible[int(clip)] &= (share >= 0) & (share < 1)
        return visible


@dataclass(frozen=True)
class SkippedClip:
    """A clip that `ClipLoader(..., on_error="skip")` could not read.

    Attributes:
        video: The position of its source.
        frame: The number of its anchor, or `None` if the source could not be opened.
        error: What would have been raised. It names the file and the cause.
    """

    video: int
    frame: int | None
    error: native.LoaderError
