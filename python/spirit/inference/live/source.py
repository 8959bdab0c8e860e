"""Decoding a capture device, a pipe or a file as it comes, with a time for each frame."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from spirit.errors import InputError, log

STANDARD_INPUT = "-"
# FFmpeg makes up 25 fps for these, unless it is given a `framerate`.
_WITHOUT_TIMES = ("rawvideo", "h264", "hevc", "mjpeg", "mpjpeg", "image2pipe")
# In microseconds. FFmpeg would listen to a stream for five seconds before its first frame.
_PROBING = "300000"
# FFmpeg's numbers for the transfer functions PQ and HLG.
_HDR = 16, 18


class LiveSource:
    """What `spirit live` reads. Nothing is opened until `frames` is.

    Args:
        name: A device such as /dev/video0, a named pipe, a file, or `-` for standard input.
        format: FFmpeg's name for its format, if that cannot be told from its content.
        options: FFmpeg's options for that format, such as `video_size`.
    """

    def __init__(self, name: str, format: str | None, options: Mapping[str, str]) -> None:
        self.path = None if name == STANDARD_INPUT else Path(name).expanduser()
        self.name = name if self.path else "standard input"
        self.format = format
        self.options = dict(options)
        if self.path and (not self.path.exists() or self.path.is_dir()):
            raise InputError(
                f"{name}: no such device, pipe or file. For a network stream, pipe it in: "
                "ffmpeg -i ADDRESS -c:v copy -f nut - | spirit live RUN -"
            )
        if not self.path and os.isatty(sys.stdin.fileno()):
            raise InputError("standard input is a terminal; pipe video into it, or name a device")
        if format:
            try:
                # FFmpeg lists a format under all its names at once, as "video4linux2,v4l2".
                av.ContainerFormat(format, "r")
            except ValueError:
                raise InputError(
                    f"--input-format: FFmpeg has no format {format!r} to read"
                ) from None
        self.is_file = bool(self.path and self.path.is_file())

    def frames(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Yield each frame with its time in seconds, which never falls."""
        with self._open() as container:
            if not container.streams.video:
                raise InputError(f"{self.name}: has no video")
            stream = container.streams.best("video")
            assert isinstance(stream, av.VideoStream)
            period = 1 / float(stream.guessed_rate or 25)
            by_arrival = self._lacks_times(container)
            latest: float | None = None
            shift = 0.0
            for frame in self._decoded(container, stream):
                if frame.color_trc in _HDR:
                    raise InputError(
                        f"{self.name}: is HDR, which would give wrong scores here. Have the source "
                        "send ordinary range, or use `spirit predict`, which converts it"
                    )
                following = 0 if latest is None else latest + period
                stamp = time.monotonic() if by_arrival else frame.time
                if stamp is not None and latest is not None and stamp + shift < latest:
                    # The source has started its clock again.
                    shift = following - stamp
                latest = following if stamp is None else stamp + shift
                yield frame, latest
            if latest is None:
                raise InputError(f"{self.name}: gave no frame. {self._advice()}")

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        # A playlist is not followed: each kind of source may use only its own protocol.
        address, format, protocol = f"file:{self.path}", self.format, "file"
        if not self.path:
            address, protocol = f"pipe:{sys.stdin.fileno()}", "pipe"
        elif self.path.is_char_device():
            address, format = str(self.path), format or "v4l2"
        options = {} if self.is_file else {"analyzeduration": _PROBING}
        options |= self.options | {"protocol_whitelist": protocol}
        try:
            with av.open(address, "r", format=format, container_options=options) as container:
                yield container
        except av.FFmpegError as error:
            cause = f"cannot be read: {error.strerror}"
            raise InputError(f"{self.name}: {cause}. {self._advice()}") from None

    def _advice(self) -> str:
        if self.path and self.path.is_char_device():
            return "It must be a capture device that is free; `v4l2-ctl --list-devices` lists them"
        return (
            "A pipe takes MPEG-TS, Matroska or NUT, but no ordinary MP4. Raw frames need "
            "--input-format rawvideo, and video_size and pixel_format as --input-option"
        )

    def _lacks_times(self, container: InputContainer) -> bool:
        name = container.format.name
        is_bare = name in _WITHOUT_TIMES or name.endswith("_pipe")
        if not is_bare or self.is_file or "framerate" in self.options:
            return False
        log.warning(
            "%s: %s has no timestamps, so frames are timed as they arrive. If it has a fixed rate, "
            "give it, as in --input-option framerate=25",
            self.name,
            name,
        )
        return True

    def _decoded(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Iterator[av.VideoFrame]:
        """Go on after damage, as from a loose cable or from joining between two keyframes."""
        has_warned = False
        end: av.Packet[Any] = av.Packet()
        if stream.time_base:
            end.time_base = stream.time_base
        for packet in chain(container.demux(stream), [end]):
            # Video4Linux gives an empty packet for a corrupt buffer, and a decoder stops at one.
            is_damaged = not packet.size and packet.pts is not None
            try:
                if packet.size or packet is end:
                    yield from stream.decode(packet)
            # Decoders report damage under several codes.
            except av.FFmpegError:
                is_damaged = True
            if is_damaged and not has_warned:
                log.warning("%s: has damaged frames, which are passed over", self.name)
                has_warned = True


def upright_rgb(frame: av.VideoFrame) -> NDArray[np.uint8]:
    pixels = frame.to_ndarray(format="rgb24").astype(np.uint8, copy=False)
    return np.rot90(pixels, round(frame.rotation / 90))
