"""When each frame of a video file is shown."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.sources.joined import Source
from spirit.errors import InputError
from spirit.loader import open_frames

# As in the loader: no playlists and no URLs.
_PLAIN_FILES = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,mxf,flv",
}


def _open(path: Path) -> Any:
    import av

    return av.open(f"file:{path.absolute()}", options=_PLAIN_FILES, metadata_errors="ignore")


def frame_times(source: Source) -> NDArray[np.float64]:
    """Return the second at which each frame appears, and then that at which the video ends."""
    frames = open_frames(source, "native")
    if frames.video is None or frames.times is None:
        raise InputError(f"{source}: is no video file, so labels cannot count its frames")
    return np.append(frames.times, frames.video.duration)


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


def total_stated_seconds(parts: Iterable[Path]) -> float | None:
    """Return the length of a recording's files together, if each of them states one."""
    lengths = list(map(stated_seconds, parts))
    return sum(filter(None, lengths)) if lengths and all(lengths) else None
