"""Checks of what callers pass, and the forms that the extension takes."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._extension import native

Box = tuple[int, int, int, int]
"""(top, left, height, width), in upright pixels."""
Fit = Literal["stretch", "crop", "pad"]
MAX_TOLERANCE = 3600

# Counting reads several files, which would be much of the time of a small frame.
_cores = functools.cache(native.default_threads)
os.register_at_fork(after_in_child=_cores.cache_clear)


def integers(values: ArrayLike, name: str) -> NDArray[np.int64]:
    """Return a flat int64 array, refusing what would have to be rounded."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a flat sequence of integers")
    return np.ascontiguousarray(array, np.int64)


def thread_count(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= 1024:
        raise ValueError(f"threads must be from 1 to 1024, not {threads}")
    return threads or _cores()


def as_rate(fps: float | Fraction) -> Fraction:
    """Return the fraction that a float stands for, such as 30000/1001."""
    if not (math.isfinite(fps) and 0 < fps <= 1000):
        raise ValueError(f"fps must be above 0 and at most 1000, not {fps}")
    return Fraction(fps).limit_denominator(1_000_000)


@dataclass(frozen=True, slots=True)
class Opening:
    """The arguments of `open_frames` that decide its frames. Without a `rate`, it has them all."""

    rate: tuple[int, int] | None
    size: tuple[int, int] | None
    short_side: int | None
    fit: Fit
    box: Box | None
    finds_box: bool
    stream: int | None
    microseconds_early: int

    @classmethod
    def of(
        cls, fps: Any, size: Any, fit: Fit, crop: Any, stream: int | None, tolerance: float
    ) -> Opening:
        if np.ndim(fps):
            raise TypeError(
                f'fps, the second argument, must be a number or "native", not {fps!r}; '
                f"for a size, pass size={fps!r}"
            )
        if isinstance(fps, str) and fps != "native":
            raise ValueError(f'fps must be a number or "native", not {fps!r}')
        rate = None if fps == "native" else as_rate(fps).as_integer_ratio()
        sides = np.asarray(1 if size is None else size)
        are_sides = sides.shape in ((), (2,)) and sides.dtype.kind in "iu"
        if not (are_sides and all(0 < side < 2**31 for side in sides.flat)):
            raise ValueError(f"size must be a positive (height, width) or shorter side, not {size}")
        shape = (int(sides[0]), int(sides[1])) if sides.ndim else None
        short_side = None if size is None or shape else int(size)
        if fit not in get_args(Fit):
            raise ValueError(f'fit must be "stretch", "crop" or "pad", not {fit!r}')
        if short_side and fit != "stretch":
            raise ValueError(f'fit="{fit}" needs both sides, such as size=({size}, {size})')
        if stream is not None and not 0 <= stream < 2**31:
            raise ValueError(f"stream must be a video track's place, from 0, not {stream}")
        if not isinstance(tolerance, Real) or not 0 <= tolerance <= MAX_TOLERANCE:
            raise ValueError(f"tolerance must be 0 to {MAX_TOLERANCE} seconds, not {tolerance!r}")
        box, early = _box(crop), round(float(tolerance) * 1e6)
        return cls(rate, shape, short_side, fit, box, crop is not None and not box, stream, early)


def _box(crop: Sequence[int] | str | None) -> Box | None:
    """Return the box that `crop` gives, if it gives one."""
    if crop is None or (isinstance(crop, str) and crop == "auto"):
        return None
    edges = np.asarray(crop)
    if edges.shape != (4,) or edges.dtype.kind not in "iu" or edges.min() < 0 or 0 in edges[2:]:
        raise ValueError(f'crop must be "auto" or (top, left, height, width) in pixels, not {crop}')
    top, left, height, width = edges.tolist()
    return top, left, height, width
