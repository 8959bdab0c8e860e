"""A stretch of a recording as a video that can be passed on: its own frames, and nothing else."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np

from spirit.data.labels.stretches import Stretch, united
from spirit.data.labels.tracks import SLACK
from spirit.data.sources.joined import Source
from spirit.errors import InputError
from spirit.loader import open_frames
from spirit.progress import progress
from spirit.study.hiding.frames import Hiding
from spirit.study.video_files import writing_video

# No loss can be seen at this quality, and unlike lossless H.264 every player opens it.
ENCODING = {"crf": "12"}
TICKS_PER_SECOND = 90_000


class Cutter:
    """Cuts one recording, at its own size and rate.

    Attributes:
        times: [frames + 1]: when each frame starts, and when the last one ends.
    """

    def __init__(self, source: Source, show_out_of_body: bool) -> None:
        self._source, self._show_out_of_body = source, show_out_of_body
        self._frames = frames = open_frames(source, "native", size=None)
        if frames.video is None or frames.times is None:
            raise InputError(f"{source}: is no video file, so no clip can be cut from it")
        self._video = frames.video
        self.times = np.append(frames.times, frames.video.duration)

    @cached_property
    def hiding(self) -> Hiding:
        """It surveys the recording, which is only needed once a clip is cut."""
        return Hiding(self._frames, float(self._video.rate), self._show_out_of_body)

    def seconds_of(self, frames: range) -> list[float]:
        """Return when these frames start and end."""
        return self.times[[frames.start, frames.stop]].tolist()

    def frames_in(self, start: float, end: float) -> range:
        """Return the frames that start in [start, end), or else the one on screen then."""
        first, stop = np.searchsorted(self.times[:-1] + SLACK, [start, end]).tolist()
        if first == stop and start < self.times[-1]:
            first -= 1
        return range(first, stop)

    def write(self, wanted: range, path: Path) -> list[Stretch]:
        """Write these frames, and return the clip's seconds that are hidden."""
        times = self.times[wanted.start : wanted.stop + 1] - self.times[wanted.start]
        # An encoder needs rising times, and a recording may give two frames the same one.
        steps = np.arange(len(times))
        ticks = np.maximum.accumulate(np.rint(times * TICKS_PER_SECOND) - steps).astype(int) + steps
        hidden = []
        with (
            writing_video(
                path,
                self._frames.paths,
                self._frames.size,
                self._video.rate.limit_denominator(1001),
                ENCODING,
                ticks_per_second=TICKS_PER_SECOND,
                pixel_aspect=self._video.pixel_aspect,
                comment=self.hiding.warning,
            ) as add_frame,
            progress(path.name, len(wanted)) as advance,
        ):
            for k, (_, pixels, is_hidden) in enumerate(self.hiding.among(wanted)):
                add_frame(pixels, int(ticks[k]), int(ticks[k + 1] - ticks[k]))
                if is_hidden:
                    hidden.append((float(times[k]), float(times[k + 1])))
                advance(1)
        return united(hidden)
