"""Conversions between frame numbers, sample numbers and seconds."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
# Times of labels and predictions: int64 at one a second, and float64 at any other rate.
Seconds = NDArray[Any]


@dataclass(frozen=True)
class Clock:
    """A numbering of frames: number n is at (n - origin) / rate seconds."""

    rate: Fraction = Fraction(1)
    origin: int = 0

    def number(self, samples: Integers, fps: int = 1) -> Integers:
        """Return the frame on screen at sample k, which is k / fps seconds + 0.5 ms."""
        ticks = (samples * 2000 + fps) * self.rate.numerator
        return ticks // (2000 * fps * self.rate.denominator) + self.origin

    def sample(self, numbers: Integers, fps: int = 1) -> Integers:
        """Return the first sample that shows frame n or a later one."""
        ticks = ((numbers - self.origin) * 2000 * self.rate.denominator - self.rate.numerator) * fps
        return -(-ticks // (2000 * self.rate.numerator))

    def start(self, numbers: Integers) -> NDArray[np.float64]:
        """Return the second at which each frame appears."""
        return (numbers - self.origin) * self.rate.denominator / self.rate.numerator


def seconds_of(samples: Integers, fps: int) -> Seconds:
    return samples if fps == 1 else samples / fps


def samples_at(seconds: Seconds, fps: int) -> Integers:
    """Return the numbers of the samples at these times, at `fps` to the second."""
    return np.rint(seconds * fps).astype(np.int64)
