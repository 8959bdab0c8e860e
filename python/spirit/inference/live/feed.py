"""Reading a source in a thread, and handing over the newest sample that is due."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from spirit.inference.live.timing import SampleClock

Frame = TypeVar("Frame")
# A source whose time runs this far ahead of the clock is a recording, and is made to wait.
AHEAD_SECONDS = 3


@dataclass(frozen=True)
class Sample(Generic[Frame]):
    """The frame on screen at `seconds` from the source's start.

    Attributes:
        arrived: When it was known to be that, by the feed's clock.
    """

    frame: Frame
    seconds: float
    arrived: float


class Feed(Generic[Frame]):
    """A sample is dropped when a later one is due before the model is free.

    A live source's samples are due as they come. A recording's are due as if it had begun to play
    at the first `take`, so a model that is faster than real time gets every one.

    Attributes:
        dropped: How many samples have been dropped so far.
    """

    def __init__(
        self, fps: int, is_recording: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.dropped = 0
        self._samples = SampleClock(fps)
        self._is_recording = is_recording
        self._clock = clock
        self._changed = threading.Condition()
        self._waiting: deque[Sample[Frame]] = deque()
        # The clock's readings at the first frame, and at the first `take`.
        self._began = 0.0
        self._asked: float | None = None
        self._has_ended = False
        self._error: Exception | None = None

    def start(self, frames: Iterable[tuple[Frame, float]]) -> None:
        # A daemon, since a read from a silent device cannot be interrupted.
        threading.Thread(target=self._read, args=[frames], daemon=True).start()

    def take(self) -> tuple[Sample[Frame], float] | None:
        """Wait for a sample, and return it with the time from which it has been waiting.

        Returns None at the source's end, or raises what ended it.
        """
        with self._changed:
            if self._asked is None:
                self._asked = self._clock()
                self._is_recording |= self._has_ended
            self._changed.wait_for(lambda: self._waiting or self._has_ended)
            if not self._waiting:
                if self._error:
                    raise self._error
                return None
            self._drop_overtaken()
            sample = self._waiting.popleft()
            self._changed.notify_all()
            due = self._due(sample) if self._is_recording else sample.arrived
            return sample, min(max(due, sample.arrived), self._clock())

    def _due(self, sample: Sample[Frame]) -> float:
        if not self._is_recording:
            return self._began + sample.seconds
        if self._asked is None:
            return float("inf")
        return max(self._asked, self._began) + sample.seconds

    def _drop_overtaken(self) -> None:
        while len(self._waiting) > 1 and self._due(self._waiting[1]) <= self._clock():
            self._waiting.popleft()
            self.dropped += 1

    def _read(self, frames: Iterable[tuple[Frame, float]]) -> None:
        before: Frame | None = None
        try:
            for frame, seconds in frames:
                if before is None:
                    self._began = self._clock()
                passed, number = self._samples.advance(seconds)
                # After a stall, the frame that stayed on screen is scored once.
                if before is not None and passed:
                    self._put(before, passed[-1])
                if number is not None:
                    self._put(frame, number)
                before = frame
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def _put(self, frame: Frame, number: int) -> None:
        sample = Sample(frame, number / self._samples.fps, self._clock())
        with self._changed:
            self._is_recording |= self._began + sample.seconds - sample.arrived > AHEAD_SECONDS
            self._waiting.append(sample)
            self._changed.notify_all()
            room = (AHEAD_SECONDS + 2) * self._samples.fps
            if len(self._waiting) > room:
                self._drop_overtaken()
            while len(self._waiting) > room:
                self._changed.wait(0.1)
                self._drop_overtaken()
