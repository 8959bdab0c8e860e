"""Choosing a model's samples from frames that come one at a time, by the loader's rule."""

from __future__ import annotations

import math

# Sample k is the last frame shown at or before k / fps seconds and this much.
SLACK_SECONDS = 0.0005


class SampleClock:
    """Says which samples each frame settles. Times count from the first frame's."""

    def __init__(self, fps: int) -> None:
        self.fps = fps
        self._origin: float | None = None
        self._next = 0

    def advance(self, seconds: float) -> tuple[range, int | None]:
        """Return the samples that the frame before this one shows, and any that this one does.

        At 29.97 fps, sample 1 is frame 29, which is known once frame 30 comes at 1.001 s.
        """
        if self._origin is None:
            self._origin = seconds
        elapsed = seconds - self._origin
        # Rounding keeps 0.1 + 0.2 from deciding a sample.
        first_open = math.ceil(round((elapsed - SLACK_SECONDS) * self.fps, 6))
        passed = range(self._next, first_open)
        self._next = max(self._next, first_open)
        if abs(elapsed - self._next / self.fps) > SLACK_SECONDS + 1e-9:
            return passed, None
        self._next += 1
        return passed, self._next - 1
