"""Which frames of a recording are hidden. Every picture that is passed on goes through here."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

import numpy as np

from spirit.errors import log
from spirit.loader import ClipLoader, Frames, LoaderError
from spirit.study.hiding import signs
from spirit.study.hiding.signs import Pixels, Signs

MARGIN_SECONDS = 1.0
# A frame that is hidden is all of this grey, so nothing of it can be recovered.
GREY = 64
HIDDEN = "Hidden: out of the body"
NOT_ENDOSCOPIC = "Not hidden: this footage does not look endoscopic"
# Frames that are shown smaller than this are judged at this size.
LEAST_SIDE = 168
SURVEYED_FRAMES = 48
# The model looks again once the picture has changed by this share of its brightness, and at least
# once in each margin.
CHANGE = 0.2
# Steps of likeness. Half of an operation's frames have more than 0.75.
FOREIGN, UNUSUAL, ALIKE = 0.28, 0.48, 0.65
BATCH = 32


class Seen(Enum):
    INSIDE = "inside"
    UNCLEAR = "glare, gauze, darkness or odd tissue, which is hidden without a margin"
    OUTSIDE = "outside"


def judge(frame: Signs, likeness: float) -> Seen:
    """Say where the scope is, from a frame's colours and its likeness to the inside of the body."""
    has_no_tissue = frame.crimson < 0.06
    if frame.detail < 0.015:
        return Seen.UNCLEAR if has_no_tissue else Seen.INSIDE
    has_colours_of_a_room = has_no_tissue or frame.drapes > 0.15
    is_all_drapes = has_no_tissue and frame.drapes > 0.3
    if likeness < FOREIGN or is_all_drapes or (has_colours_of_a_room and likeness < ALIKE):
        return Seen.OUTSIDE
    # The body, seen through a trocar or a specimen bag, is unlike the rest of the operation.
    is_through_grey = frame.grey > 0.45
    if likeness >= UNUSUAL or is_through_grey:
        return Seen.INSIDE
    # Tissue against the lens, or else a face in red light.
    return Seen.UNCLEAR if frame.crimson > 0.2 else Seen.OUTSIDE


class Shown(NamedTuple):
    number: int
    pixels: Pixels
    is_hidden: bool


def _survey(frames: Frames) -> Pixels:
    """Read frames from all over a recording, but for those that are damaged."""
    places = np.unique(np.linspace(0, len(frames) - 1, SURVEYED_FRAMES).astype(int))
    try:
        return frames.read(places)
    except LoaderError:
        whole = []
        for place in places:
            with suppress(LoaderError):
                whole.append(frames.read([place]))
        if not whole:
            raise
        return np.concatenate(whole)


class Hiding:
    """Hides what one recording shows outside the body.

    Args:
        rate: How many of the frames' numbers make a second.
        show: The user has passed `--show-out-of-body`.

    Attributes:
        warning: Why out-of-body frames are not hidden, if they are not. It goes on the picture.
    """

    def __init__(self, frames: Frames, rate: float, show: bool, device: str = "cpu") -> None:
        self.frames = frames
        self.warning: str | None = None
        self._rate = rate
        if show:
            self.warning = "Not hidden: out-of-body frames are shown on request"
            return
        survey = _survey(frames)
        self._picture = signs.picture_in(survey)
        centres = [signs.centre_of(frame, self._picture) for frame in survey]
        tissue = [centre for centre in centres if signs.looks_like_tissue(centre)]
        self._likeness = None
        if len(tissue) >= len(survey) / 25:
            # torch takes seconds to import, and other footage needs no model.
            from spirit.study.hiding.likeness import Likeness

            self._likeness = Likeness(tissue, device)
        elif signs.has_round_edge(survey, self._picture):
            log.warning(
                "A recording through a scope that never shows tissue is hidden whole; "
                "--show-out-of-body shows it"
            )
        else:
            self.warning = NOT_ENDOSCOPIC
            log.warning(
                "Footage that does not look endoscopic is not hidden, and is marked so. Look for "
                "people in it before you pass it on"
            )

    def __iter__(self) -> Iterator[Shown]:
        """Yield every frame, in one pass over the recording."""
        return self._shown(self.frames)

    def among(self, numbers: range) -> Iterator[Shown]:
        """Yield the frames of these numbers. Their neighbours are judged too, for the margin."""
        reach = [numbers.start - self._margin, numbers.stop + self._margin]
        near = self.frames.select(np.arange(*np.searchsorted(self.frames.numbers, reach)))
        return (shown for shown in self._shown(near) if shown.number in numbers)

    def _shown(self, frames: Frames) -> Iterator[Shown]:
        batches = ClipLoader([frames], clip_len=1, batch_size=BATCH)
        return self._hide(
            (number, batch.frames[row].copy())
            for batch in batches
            for number, row in zip(batch.frame.tolist(), batch.index[:, 0], strict=True)
        )

    def hides(self, number: int) -> bool:
        """Whether the frame of a number is hidden, for its own sake or a neighbour's."""
        if self.warning:
            return False
        return next(self.among(range(number, number + 1))).is_hidden

    @property
    def _margin(self) -> int:
        return math.ceil(MARGIN_SECONDS * self._rate)

    def _hide(self, frames: Iterable[tuple[int, Pixels]]) -> Iterator[Shown]:
        """Hold each frame back until no later one can reach it with its margin."""
        if self.warning:
            yield from (Shown(number, pixels, False) for number, pixels in frames)
            return
        waiting: deque[tuple[int, Pixels, Seen]] = deque()
        last_outside = -math.inf

        def release() -> Shown:
            number, pixels, seen = waiting.popleft()
            if seen is Seen.INSIDE and abs(number - last_outside) > self._margin:
                return Shown(number, pixels, False)
            return Shown(number, np.full_like(pixels, GREY), True)

        for number, pixels, seen in self._judged(frames):
            while waiting and waiting[0][0] < number - self._margin:
                yield release()
            if seen is Seen.OUTSIDE:
                last_outside = number
            waiting.append((number, pixels, seen))
        while waiting:
            yield release()

    def _judged(self, frames: Iterable[tuple[int, Pixels]]) -> Iterator[tuple[int, Pixels, Seen]]:
        """Judge every frame. One that is much like the last that the model saw shares its value."""
        if not self._likeness:
            yield from ((number, pixels, Seen.OUTSIDE) for number, pixels in frames)
            return
        frames = iter(frames)
        looked_at, last_look, likeness = -math.inf, np.zeros(1), 0.0
        while batch := list(itertools.islice(frames, BATCH)):
            centres = [signs.centre_of(pixels, self._picture) for _, pixels in batch]
            looks = []
            for k, ((number, _), centre) in enumerate(zip(batch, centres, strict=True)):
                small = centre.reshape(14, 9, 14, 9, 3).mean(axis=(1, 3))
                is_due = number - looked_at >= self._margin
                if is_due or np.abs(small - last_look).mean() > CHANGE * (small.mean() + 20):
                    looked_at, last_look = number, small
                    looks.append(k)
            values = self._likeness.of([centres[k] for k in looks]).tolist() if looks else []
            fresh = dict(zip(looks, values, strict=True))
            for k, (number, pixels) in enumerate(batch):
                likeness = fresh.get(k, likeness)
                yield number, pixels, judge(Signs.of(centres[k]), likeness)
