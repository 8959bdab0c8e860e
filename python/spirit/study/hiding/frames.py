"""Which frames of a recording are hidden. Every picture that is passed on goes through here."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from spirit.data.demo.seal import is_sealed
from spirit.data.sources.joined import Source, parts_of
from spirit.errors import InputError, some
from spirit.loader import ClipLoader, Frames, LoaderError
from spirit.study.hiding.judge import Judge, View
from spirit.study.hiding.pictures import SIDE, Floats, Pixels, find_centre, is_blank, resized

MARGIN_SECONDS = 1.0
# A frame that is hidden is all of this grey, so nothing of it can be recovered.
GREY = 64
HIDDEN = "Hidden: out of the body"
SHOWN_ON_REQUEST = "Not hidden: out-of-body frames are shown on request"
# Frames that are shown smaller than this are judged at this size.
LEAST_SIDE = SIDE
# This many frames are searched for the operation, and then the next number if too few show it.
SURVEYED_FRAMES = 32, 128
ENOUGH_REFERENCES = 8
# A frame is judged anew once it differs by this share of its brightness from the last that was, and
# at least once in each margin.
CHANGE = 0.2
BATCH = 32


class NotEndoscopic(InputError):
    """No frame of a recording was found that certainly shows the inside of the body."""


class Shown(NamedTuple):
    number: int
    pixels: Pixels
    is_hidden: bool


def _spread_over(frames: Frames, count: int) -> list[Pixels]:
    """Read small copies of frames from all over a recording, but for blank and damaged ones."""
    found, damage = [], None
    for place in np.unique(np.linspace(0, len(frames) - 1, count).round().astype(int)):
        try:
            found.append(resized(frames.read([place])[0], 2 * SIDE))
        except LoaderError as error:
            damage = error
    if damage and not found:
        raise damage
    middle = slice(SIDE // 2, -SIDE // 2)
    return [frame for frame in found if not is_blank(frame[middle, middle])]


class Hiding:
    """Hides every frame of one recording that may not show the inside of the body.

    Args:
        rate: How many of the frames' numbers make a second.
        show: The user has passed `--show-out-of-body`.
        device: Where the networks run.
        source: The recording, if `frames` are read from a copy of it.

    Attributes:
        warning: Says that nothing is hidden, if the user asked for that. It goes on the picture.

    Raises:
        NotEndoscopic: The recording does not look like an operation, so nothing could be shown.
    """

    def __init__(
        self,
        frames: Frames,
        rate: float,
        show: bool,
        device: str = "auto",
        source: Source | None = None,
    ) -> None:
        self.frames = frames
        self.warning = SHOWN_ON_REQUEST if show else None
        self._rate = rate
        self._judge: Judge | None = None
        files = parts_of(source) if source else frames.paths
        is_demo = bool(files) and all(map(is_sealed, files))
        if show or is_demo:
            return
        self._judge = self._find_operation(device)
        if not self._judge.references:
            raise NotEndoscopic(
                f"{some(files)}: does not look endoscopic, so the frames that may show people "
                "cannot be told from the others. To write its pictures with nothing hidden, add "
                "--show-out-of-body, and look through them before you pass them on"
            )

    def _find_operation(self, device: str) -> Judge:
        """Find where the picture lies within the frames, and some frames inside the body."""
        for count in SURVEYED_FRAMES:
            survey = _spread_over(self.frames, count)
            self._centre = find_centre(survey)
            judge = Judge([resized(frame, SIDE, self._centre) for frame in survey], device)
            if len(judge.references) >= ENOUGH_REFERENCES or count >= len(self.frames):
                break
        return judge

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
        if not self._judge:
            return False
        return next(self.among(range(number, number + 1))).is_hidden

    @property
    def _margin(self) -> int:
        return math.ceil(MARGIN_SECONDS * self._rate)

    def _hide(self, frames: Iterable[tuple[int, Pixels]]) -> Iterator[Shown]:
        """Hold each frame back until no later one can reach it with its margin."""
        if not self._judge:
            yield from (Shown(number, pixels, False) for number, pixels in frames)
            return
        waiting: deque[tuple[int, Pixels, View]] = deque()
        last_outside = -math.inf

        def release() -> Shown:
            number, pixels, view = waiting.popleft()
            if view is View.INSIDE and abs(number - last_outside) > self._margin:
                return Shown(number, pixels, False)
            return Shown(number, np.full_like(pixels, GREY), True)

        for number, pixels, view in self._judged(frames, self._judge):
            while waiting and waiting[0][0] < number - self._margin:
                yield release()
            if view is View.OUTSIDE:
                last_outside = number
            waiting.append((number, pixels, view))
        while waiting:
            yield release()

    def _judged(
        self, frames: Iterable[tuple[int, Pixels]], judge: Judge
    ) -> Iterator[tuple[int, Pixels, View]]:
        """Judge every frame. One that is much like the last that was judged shares its verdict."""
        frames = iter(frames)
        last_number, view = -math.inf, View.OUTSIDE
        last_thumbnail: Floats = np.zeros(1, np.float32)
        while batch := list(itertools.islice(frames, BATCH)):
            changed = {}
            for number, pixels in batch:
                thumbnail = resized(pixels, 14, self._centre).astype(np.float32)
                change = np.abs(thumbnail - last_thumbnail).mean() / (thumbnail.mean() + 20)
                if number - last_number >= self._margin or change > CHANGE:
                    last_number, last_thumbnail = number, thumbnail
                    changed[number] = resized(pixels, SIDE, self._centre)
            views = dict(zip(changed, judge.views(list(changed.values())), strict=True))
            for number, pixels in batch:
                view = views.get(number, view)
                yield number, pixels, view
        judge.save()
