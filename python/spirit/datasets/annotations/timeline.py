"""When each frame of a video file is shown."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from spirit.datasets.joined import Source
from spirit.datasets.records import Integers
from spirit.errors import InputError
from spirit.loader import open_frames

# As in the loader: no playlists and no URLs.
_PLAIN_FILES = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,mxf,flv",
}


@dataclass(frozen=True)
class Timeline:
    """A video's frames, counted from 0.

    Attributes:
        shown: [seconds]: the frame on screen at each whole second.
        count: How many frames there are.
    """

    shown: Integers
    count: int

    def second(self, frame: int) -> int:
        """Return the first whole second that shows this frame or a later one."""
        return int(np.searchsorted(self.shown, frame))


def _open(path: Path) -> Any:
    import av

    return av.open(f"file:{path.absolute()}", options=_PLAIN_FILES, metadata_errors="ignore")


def read_timeline(source: Source) -> Timeline:
    frames = open_frames(source)
    shown = frames.source_frames
    if frames.video is None or shown is None:
        raise InputError(f"{source}: is no video file, so labels cannot count its frames")
    return Timeline(shown, frames.video.frames)


def stated_rate(path: Path) -> Fraction:
    """Return the frame rate in a file's header, which timecodes count by."""
    import av

    with suppress(av.FFmpegError, OSError, IndexError), _open(path) as container:
        if rate := container.streams.video[0].guessed_rate:
            return Fraction(rate)
    raise InputError(
        f"{path}: states no frame rate, which timecodes need; set data.format_options.fps"
    )


def stated_seconds(path: Path) -> float | None:
    """Return the length in a file's header. It is quick to read, and may be wrong."""
    import av

    with suppress(av.FFmpegError, OSError), _open(path) as container:
        return container.duration / av.time_base if container.duration else None
    return None
