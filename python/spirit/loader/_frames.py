"""One recording's frames."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._cache import cache_folder, index_folder
from ._extension import failure, native

DEFAULT_SIZE = (224, 224)

Box = tuple[int, int, int, int]
"""(top, left, height, width), in upright pixels."""


def integers(values: ArrayLike, name: str) -> NDArray[np.int64]:
    """Return a flat int64 array, refusing what would have to be rounded."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a flat sequence of integers")
    return np.ascontiguousarray(array, np.int64)


def thread_count(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= 1024:
        raise ValueError(f"threads must be from 1 to 1024, not {threads}")
    return threads or native.default_threads()


def as_rate(fps: float | Fraction) -> Fraction:
    """Return the fraction that a float stands for, such as 30000/1001."""
    if not (math.isfinite(fps) and 0 < fps <= 1000):
        raise ValueError(f"fps must be above 0 and at most 1000, not {fps}")
    return Fraction(fps).limit_denominator(1_000_000)


@dataclass(frozen=True)
class VideoDetails:
    """What kind of video was opened. With several files, a flag is set if it holds for any.

    Attributes:
        frames: How many frames it shows, at its own rate.
        tracks: How many video tracks it has.
        track: The one that is read, from 0.
        interlaced: The first frame is interlaced. Such frames give their earlier field.
        hdr: The first frame is HLG or PQ. Such frames are converted to ordinary range.
        audio_lead: Seconds by which the first frame comes after the first sound; 0 without sound.
        cut_off: The file lists frames that it no longer holds.
    """

    frames: int
    tracks: int
    track: int
    interlaced: bool
    hdr: bool
    audio_lead: float
    cut_off: bool


class Frames:
    """Numbered, upright RGB frames of one size. Made by `open_frames`.

    Keeps no file open, can be shared by threads and forked processes, and pickles as its paths
    and a video's index.

    Attributes:
        numbers: int64 [N], ascending: k for a video's samples, the file's number in a folder.
        path: The absolute path that was opened: the first, if there were several.
        paths: All of them.
        kind: "video", "folder" or "store".
        fps: The sampling rate. A folder only records it.
        size: (height, width) of every frame that is read.
        ignored: How many entries of a folder are not frames.
        crop: The (top, left, height, width) that is kept of each frame, as given or as found.
        video: What kind of video this is; `None` for a folder or a store.
    """

    def __init__(
        self,
        source: native.Source,
        positions: NDArray[np.int64] | None = None,
        stream: int | None = None,
    ) -> None:
        self._source = source
        self._positions = positions
        self._stream = stream
        self.numbers: NDArray[np.int64] = source.numbers()
        self.numbers.flags.writeable = False
        self.path: Path = source.path()
        self.kind: Literal["video", "folder", "store"] = source.kind()
        self.fps: Fraction = Fraction(*source.rate())
        self.size: tuple[int, int] = source.shape()
        self.ignored: int = source.ignored()
        self.paths: tuple[Path, ...] = tuple(source.paths())
        self.crop: Box | None = source.crop()
        details = source.details()
        self.video: VideoDetails | None = VideoDetails(**details) if details else None

    @property
    def times(self) -> NDArray[np.float64] | None:
        """For a video, the second at which each sample's own frame starts."""
        return self._source.times()

    @property
    def source_frames(self) -> NDArray[np.int64] | None:
        """For a video, the place of each sample's frame among all that it shows, from 0."""
        return self._source.source_frames()

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"<Frames {self.path}: {len(self)} of {self.size[1]}x{self.size[0]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        options = {
            "later": self.paths[1:],
            "crop": self.crop,
            "stream": self._stream,
            "indexes": self._source.indexes(),
        }
        return _reopen, (self.path, self.fps, self.size, self._positions, self.numbers, options)

    def read(self, positions: ArrayLike, *, threads: int | None = None) -> NDArray[np.uint8]:
        """Return uint8 [len(positions), H, W, 3]. Positions may repeat and come in any order.

        Raises:
            LoaderError: A frame does not exist or cannot be decoded.
        """
        wanted = self._checked(positions)
        out = np.empty((len(wanted), *self.size, 3), np.uint8)
        self._source.read_into(wanted.astype(np.uintp), out.reshape(-1), thread_count(threads))
        return out

    def select(self, positions: ArrayLike, numbers: ArrayLike | None = None) -> Frames:
        """Return the frames at ascending `positions`, under new `numbers` if given."""
        wanted = self._checked(positions)
        named = self.numbers[wanted] if numbers is None else integers(numbers, "numbers")
        source = self._source.select(wanted.astype(np.uintp), named)
        in_source = wanted if self._positions is None else self._positions[wanted]
        return Frames(source, in_source, self._stream)

    def pack(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quality: int | None = None,
        threads: int | None = None,
    ) -> Frames:
        """Decode every frame once into a store, and return the store's frames.

        An interrupted attempt is continued, and a store that is up to date is left alone.

        Args:
            path: The store. A file that is not a store is never replaced. By default a file in
                `$SPIRIT_CACHE`, which processes that ask together pack once and share.
            quality: Keep frames as JPEG of this quality (1-100), which is lossy, instead of raw.
            threads: Decoding threads; by default one per core, up to 16.
        """
        if quality is not None and not 1 <= quality <= 100:
            raise ValueError(f"quality must be from 1 to 100, not {quality}")
        if path is None:
            return self._pack_in_cache(quality, threads)
        self._source.pack(Path(path).expanduser(), quality, thread_count(threads))
        return open_frames(path, check_source=False)

    def _pack_in_cache(self, quality: int | None, threads: int | None) -> Frames:
        if self.kind == "store" and quality is None:
            return self
        positions = None if self._positions is None else self._positions.tobytes()
        paths = [str(path.resolve()) for path in self.paths]
        about = paths, self.fps, self.size, self.crop, self._stream, positions
        name = hashlib.sha256(repr(about).encode() + self.numbers.tobytes()).hexdigest()[:32]
        path = cache_folder() / "frames" / f"{name}-{quality or 'raw'}.frames"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = path.with_name(f".{path.name}.lock").open("a")
        except OSError as error:
            raise failure(
                path.parent, f"{error.strerror}; set SPIRIT_CACHE to a folder that can be written"
            ) from None
        with lock:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            return self.pack(path, quality=quality, threads=threads)

    def _checked(self, positions: ArrayLike) -> NDArray[np.int64]:
        wanted = integers(positions, "positions")
        outside = wanted[(wanted < 0) | (wanted >= len(self))]
        if outside.size:
            raise failure(self.path, f"has {len(self)} frames, none at {outside[0]}")
        return wanted


def pack_together(stores: Sequence[tuple[Frames, Path, int | None]]) -> None:
    """Pack (frames, path, quality) for several rates or sizes of one video, in one pass over it."""
    jobs = [(frames._source, path, quality) for frames, path, quality in stores]
    native.pack_together(jobs, thread_count(None))


def _box(crop: Sequence[int] | str | None) -> Box | None:
    """Return the box that `crop` gives, if it gives one."""
    if crop is None or (isinstance(crop, str) and crop == "auto"):
        return None
    edges = np.asarray(crop)
    if edges.shape != (4,) or edges.dtype.kind not in "iu" or edges.min() < 0 or 0 in edges[2:]:
        raise ValueError(f'crop must be "auto" or (top, left, height, width) in pixels, not {crop}')
    top, left, height, width = edges.tolist()
    return top, left, height, width


def open_frames(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    fps: float | Fraction | None = None,
    size: tuple[int, int] | EllipsisType | None = ...,
    *,
    crop: Sequence[int] | Literal["auto"] | None = None,
    stream: int | None = None,
    check_source: bool = True,
) -> Frames:
    """Open a video, a folder of numbered pictures, or a frame store.

    Args:
        path: What to open. A list of videos is one recording, in which each starts where the one
            before it ends.
        fps: Samples per second of a video; 1 by default. Sample k is the last frame shown at or
            before k / fps seconds + 0.5 ms, counted from the first frame.
        size: (height, width); (224, 224) by default. `None` keeps the first frame's size, as
            cropped.
        crop: What to keep of each frame before it is scaled: (top, left, height, width) in upright
            pixels, or "auto" for the picture within black borders, found once for the recording.
        stream: Which of a file's video tracks to read, from 0. By default the default one.
        check_source: Refuse a store whose source still exists and has changed since packing.

    A store has the rate, size and crop that it was packed with, and refuses to be opened at others.

    Raises:
        LoaderError: The path cannot be used; the message says why.
    """
    rate = as_rate(1 if fps is None else fps)
    shape = DEFAULT_SIZE if size is ... else size
    if shape is not None:
        if np.shape(shape) != (2,) or not all(0 < side < 2**31 for side in shape):
            raise ValueError(f"size must be a positive (height, width), not {size}")
        shape = (shape[0], shape[1])
    if stream is not None and not 0 <= stream < 2**31:
        raise ValueError(f"stream must be a video track's place, from 0, not {stream}")
    given = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not given:
        raise ValueError("a recording needs at least one file")
    first, *later = (Path(part).expanduser() for part in given)
    box = _box(crop)
    source = native.Source(
        first,
        (rate.numerator, rate.denominator),
        shape,
        later=later,
        crop=box,
        auto_crop=crop is not None and box is None,
        stream=stream,
        index_folder=index_folder(),
    )
    frames = Frames(source, stream=stream)
    if fps is not None and frames.fps != rate:
        raise failure(first, f"was packed at {frames.fps} fps, not {rate}; pack again")
    if size not in (..., None) and frames.size != shape:
        raise failure(first, f"was packed at size {frames.size}, not {shape}; pack again")
    if check_source:
        source.check_fresh()
    return frames


def _reopen(
    path: Path,
    fps: Fraction,
    size: tuple[int, int],
    positions: NDArray[np.int64] | None,
    numbers: NDArray[np.int64],
    options: dict[str, Any] | None = None,
) -> Frames:
    options = options or {}
    rate = fps.numerator, fps.denominator
    source = native.Source(path, rate, size, index_folder=index_folder(), **options)
    frames = Frames(source, stream=options.get("stream"))
    if (frames.fps, frames.size) != (fps, size):
        raise failure(path, "has changed since it was pickled")
    if positions is not None:
        return frames.select(positions, numbers)
    if not np.array_equal(frames.numbers, numbers):
        raise failure(path, "has changed since it was pickled")
    return frames
