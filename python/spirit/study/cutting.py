"""A stretch of a recording as a video that can be passed on: its own frames, and nothing else."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace

from spirit.data.joined import Source
from spirit.data.stretches import Stretch, united
from spirit.data.tracks import SLACK
from spirit.errors import InputError
from spirit.loader import open_frames
from spirit.progress import progress
from spirit.storage.files import replacing
from spirit.study.hiding.frames import Hiding

# No loss can be seen at this quality, and unlike lossless H.264 every player opens it.
ENCODING = {"crf": "12", "preset": "veryfast"}
TICKS = 90_000
BT709 = 1


class Cutter:
    """Cuts one recording, at its own size and rate.

    Attributes:
        times: [frames + 1]: when each frame starts, and when the last one ends.
        warning: Why out-of-body frames are not hidden, if they are not.
    """

    def __init__(self, source: Source, show_out_of_body: bool) -> None:
        self._frames = frames = open_frames(source, "native", size=None)
        if frames.video is None or frames.times is None:
            raise InputError(f"{source}: is no video file, so no clip can be cut from it")
        self._video = frames.video
        self.times = np.append(frames.times, frames.video.duration)
        self._hiding = Hiding(frames, float(frames.video.rate), show_out_of_body)
        self.warning = self._hiding.warning

    def frames_in(self, start: float, end: float) -> range:
        """Return the frames that start in [start, end), or else the one on screen then."""
        first, stop = np.searchsorted(self.times[:-1] + SLACK, [start, end]).tolist()
        if first == stop and start < self.times[-1]:
            first -= 1
        return range(first, stop)

    def write(self, wanted: range, path: Path) -> list[Stretch]:
        """Write these frames, and return the clip's seconds that are hidden."""
        times = self.times[wanted.start : wanted.stop + 1] - self.times[wanted.start]
        ticks = np.rint(times * TICKS).astype(int).tolist()
        lengths = dict(zip(ticks, np.diff(ticks).tolist(), strict=False))
        height, width = self._frames.size
        hidden = []
        with (
            replacing(path, self._frames.paths) as partial,
            av.open(f"file:{partial}", "w", "mp4", {"movflags": "faststart"}) as file,
            progress(path.name, len(wanted)) as advance,
        ):
            rate = self._video.rate.limit_denominator(1001)
            stream = file.add_stream("libx264", rate, ENCODING | {"bf": "0"})
            stream.height, stream.width = height, width
            # Halved colours need even sides.
            stream.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
            codec = stream.codec_context
            stream.time_base = codec.time_base = Fraction(1, TICKS)
            codec.sample_aspect_ratio = Fraction(self._video.pixel_aspect).limit_denominator(1000)
            codec.colorspace = codec.color_primaries = codec.color_trc = BT709
            if self.warning:
                file.metadata["comment"] = self.warning

            def mux(frame: av.VideoFrame | None) -> None:
                for packet in stream.encode(frame):
                    packet.duration = lengths[packet.pts or 0]
                    file.mux(packet)

            for k, (_, pixels, is_hidden) in enumerate(self._hiding.among(wanted)):
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                    format=stream.pix_fmt, dst_colorspace=Colorspace.ITU709
                )
                frame.pts, frame.time_base = ticks[k], Fraction(1, TICKS)
                mux(frame)
                if is_hidden:
                    hidden.append((float(times[k]), float(times[k + 1])))
                advance(1)
            mux(None)
        return united(hidden)
