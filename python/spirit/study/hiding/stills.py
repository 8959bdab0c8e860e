"""Single frames of a dataset's recordings, for reports and contact sheets."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from spirit.data.sampling import Recording, Sampling, join, open_source, source_of
from spirit.data.sources.joined import parts_of
from spirit.data.sources.stills import Still
from spirit.study.hiding.frames import GREY, HIDDEN, LEAST_SIDE, Hiding


class Stills:
    """Gives frames by video and second, with those that are out of the body hidden.

    Args:
        show: The user has passed `--show-out-of-body`.
    """

    def __init__(self, recordings: Sequence[Recording], show: bool) -> None:
        self._recordings = {recording.video.id: recording for recording in recordings}
        self._hidings: dict[str, Hiding] = {}
        self._show = show

    def __call__(self, id: str, second: float) -> Still:
        recording = self._recordings[id]
        video, frames, fps = recording.video, recording.frames, recording.fps
        source = source_of(video, fps)
        sources = parts_of(source)
        if id not in self._hidings:
            judged = frames
            if min(frames.size) < LEAST_SIDE and not self._show:
                # Joined parts may each have a crop of their own.
                crop = frames.crop if len(sources) == 1 else None
                larger = Sampling(fps, (LEAST_SIDE, LEAST_SIDE), crop)
                judged = join(video, open_source(video, larger), fps)[0].frames
            self._hidings[id] = Hiding(judged, fps, self._show, source=source)
        hiding, place = self._hidings[id], recording.positions(np.array([second]))[0]
        (pixels,) = frames.read([place])
        if hiding.hides(int(frames.numbers[place])):
            return Still(np.full_like(pixels, GREY), HIDDEN, sources)
        return Still(pixels, hiding.warning, sources)
