"""What a clip's augmentation is drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np


@dataclass(frozen=True)
class Augment:
    """What each clip's augmentation is drawn from. The default is torchvision's RandAugment.

    `Augment(count=0, flip=0.5)` only flips. The transforms from `vertical_flip` to `noise` follow
    the operations, in the order below. Each is given as its probability, and its amounts are
    drawn evenly from minus to plus its limits.

    With `resized_crop`, or a source that has `fit="crop"`, a shift or rotation brings in what lay
    around the crop. All of a clip's warps are then done as one, and black lies only outside the
    recording.

    Attributes:
        count: Operations per clip (N).
        magnitude: Their strength (M), from 0 to 30.
        operations: torchvision's names of those to choose among, such as "ShearX"; by default all.
        flip: The probability of mirroring left and right, before the operations.
        vertical_flip: Mirror top and bottom.
        autocontrast: Stretch each channel to the full range.
        rotate: Rotate onto a black canvas that holds the whole frame, and scale that back.
        rotate_limit: In degrees.
        shift_scale_rotate: All three at once, bilinear, with the edges mirrored.
        shift_scale_rotate_limits: A share of each side, a share of the size, and degrees.
        hsv: Add to hue, saturation and value.
        hsv_limits: In OpenCV's units: 180 to a turn of hue, and 255 for the other two.
        noise: Add Gaussian noise, new in each frame.
        noise_variance: Its lowest and highest variance, in levels squared.
        one_of: A clip gets at most one of `flip` and the transforms. Their probabilities then add
            up to at most 1, and the rest is the probability of none.
        resized_crop: The least and greatest share of the picture's area, such as (0.3, 1.0). A
            random box of the full-size picture is scaled to the size, before all else and in
            place of the source's `fit`, as by torchvision's `RandomResizedCrop`.
        resized_crop_ratio: The box's least and greatest width over height, as a multiple of the
            size's.
    """

    count: int = 2
    magnitude: int = 9
    operations: Sequence[str] | None = None
    flip: float = 0.0
    _: KW_ONLY
    vertical_flip: float = 0.0
    autocontrast: float = 0.0
    rotate: float = 0.0
    rotate_limit: float = 90.0
    shift_scale_rotate: float = 0.0
    shift_scale_rotate_limits: tuple[float, float, float] = (0.0625, 0.1, 45.0)
    hsv: float = 0.0
    hsv_limits: tuple[float, float, float] = (5.0, 5.0, 5.0)
    noise: float = 0.0
    noise_variance: tuple[float, float] = (10.0, 50.0)
    one_of: bool = False
    resized_crop: tuple[float, float] | None = None
    resized_crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        if self.resized_crop is not None and np.shape(self.resized_crop) != (2,):
            raise ValueError("resized_crop takes two shares of the area, such as (0.3, 1.0)")
