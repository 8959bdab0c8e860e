"""Writing H.264 that every player and browser opens: for clips, review copies and overlays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace
from numpy.typing import NDArray

from spirit.loader import Frames
from spirit.storage.files import replacing

BT709 = 1
# Takes uint8 RGB [H, W, 3], the tick at which the frame appears, and for how many ticks it stays.
AddFrame = Callable[[NDArray[np.uint8], int, int], None]


@contextmanager
def writing_video(
    path: Path,
    pictures_of: Iterable[Path],
    size: tuple[int, int],
    rate: Fraction | int,
    options: Mapping[str, str],
    *,
    ticks_per_second: int | None = None,
    pixel_aspect: float = 1,
    comment: str | None = None,
) -> Iterator[AddFrame]:
    """Yield a function that adds a frame to an MP4 file, which has no sound and no metadata.

    Many players take only 4:2:0, which needs even sides. So an odd side's last row or column of
    pixels is repeated.

    Args:
        pictures_of: The recordings that it shows. It is no more readable than they are.
        size: The frames' height and width.
        rate: Their number per second, on average.
        options: For libx264.
        ticks_per_second: The unit of the frames' times. By default, a tick is one frame.
        pixel_aspect: The width over the height of a pixel.
    """
    height, width = size
    padding = (0, height % 2), (0, width % 2), (0, 0)
    tick = Fraction(1, ticks_per_second or rate)
    durations: dict[int, int] = {}
    with (
        replacing(path, pictures_of) as partial,
        av.open(f"file:{partial}", "w", "mp4", {"movflags": "faststart"}) as file,
    ):
        stream = file.add_stream("libx264", rate, {"preset": "veryfast", "bf": "0", **options})
        stream.height, stream.width = height + height % 2, width + width % 2
        stream.pix_fmt = "yuv420p"
        codec = stream.codec_context
        stream.time_base = codec.time_base = tick
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        # Players otherwise guess the colours, each in its own way.
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        if comment:
            file.metadata["comment"] = comment

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations.pop(packet.pts or 0)
                file.mux(packet)

        def add(pixels: NDArray[np.uint8], start: int, duration: int) -> None:
            if height % 2 or width % 2:
                pixels = np.pad(pixels, padding, "edge")
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709)
            frame.pts, frame.time_base = start, tick
            durations[start] = duration
            encode(frame)

        yield add
        encode(None)


def display_size(whole: Frames, height: int) -> tuple[int, int]:
    """Return the even size at which unscaled frames keep their shape, with square pixels."""
    pixel_aspect = whole.video.pixel_aspect if whole.video else 1
    width = height * pixel_aspect * whole.size[1] / whole.size[0]
    return max(2 * round(height / 2), 2), max(2 * round(width / 2), 2)
