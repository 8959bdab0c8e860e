"""A model's crop, for frames that come one at a time."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from spirit import _native
from spirit.config.schema import Crop
from spirit.errors import InputError


class Cropper:
    """Cuts out a box, or the picture that it finds in the first seconds that show one.

    Attributes:
        box: (top, left, height, width) in the first frame, once it is known.
    """

    def __init__(self, crop: Crop, fps: int) -> None:
        self.box = None if isinstance(crop, str) else crop
        self._fps = fps
        self._frames_to_survey = _native.SURVEYED_FRAMES if crop == "auto" else 0
        self._next_survey: int | None = None
        self._finder: _native.PictureFinder | None = None
        self._first_shape: tuple[int, int] | None = None

    def apply(self, frame: NDArray[np.uint8], number: int) -> NDArray[np.uint8]:
        shape = frame.shape[0], frame.shape[1]
        if self._first_shape is None:
            self._check_box(shape)
            self._first_shape = shape
        if self._frames_to_survey and shape == self._first_shape:
            self._survey(frame, shape, number)
        if not self.box:
            return frame
        box = _native.follow_crop(self.box, self._first_shape, shape)
        assert box, "the box was checked in the first frame, or found in it"
        top, left, height, width = box
        return frame[top : top + height, left : left + width]

    def _check_box(self, shape: tuple[int, int]) -> None:
        if self.box and not _native.follow_crop(self.box, shape, shape):
            raise InputError(
                f"a frame {shape[0]} high and {shape[1]} wide does not hold the model's crop "
                f"{self.box}; push whole frames, of the size that it was trained on"
            )

    def _survey(self, frame: NDArray[np.uint8], shape: tuple[int, int], number: int) -> None:
        if self._next_survey is not None and number < self._next_survey:
            return
        self._next_survey = number + self._fps
        self._finder = self._finder or _native.PictureFinder(shape)
        self._finder.add(frame.ravel())
        self.box = self._finder.region()
        if self.box:
            self._frames_to_survey -= 1
