"""One recording's frames."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._access import packing_privately
from ._arguments import Box, Fit, Opening, integers, thread_count
from ._cache import cache_folder, index_folder
from ._content import Given, Part, parts_of
from ._extension import FrameIndexError, failure, native

DEFAULT_SIZE = (224, 224)
_CHANGED_SINCE_PICKLING = "has changed since it was pickled; call open_frames again"
_GONE_SINCE_PICKLING = "has been moved or deleted since it was pickled; call open_frames again"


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
        cut_off: The file ends before its container says that it should.
        rate: Its frames per second, on average, by their timestamps.
        duration: Seconds from the start of the first frame to the end of the last.
        size: (height, width) of the first file's upright frames, before any crop.
        pixel_aspect: The width over the height of one of those pixels.
    """

    frames: int
    tracks: int
    track: int
    interlaced: bool
    hdr: bool
    audio_lead: float
    cut_off: bool
    rate: Fraction
    duration: float
    size: tuple[int, int]
    pixel_aspect: float


class _About(NamedTuple):
    length: int
    rate: tuple[int, int]
    every_frame: bool
    tolerance: float
    size: tuple[int, int]
    fit: Fit
    crops: list[Box]
    ignored: int


class Frames:
    """Numbered, upright RGB frames of one size. Made by `open_frames`.

    `frames[k]` is one frame, uint8 [H, W, 3]. A slice or a list gives [N, H, W, 3], a negative
    index counts from the end, and iterating gives each frame in turn.

    It needs no closing, can be shared by threads and forked processes, and pickles as its paths
    and what it holds of a video's index. Unpickling is an error if the video or store has changed.
    """

    def __init__(
        self,
        source: native.Source,
        opening: Opening,
        contents: Sequence[Part] | None = None,
        positions: NDArray[np.int64] | None = None,
    ) -> None:
        self._source = source
        self._opening = opening
        self._contents = contents  # All parts, if any is not a path.
        self._positions = positions
        self._numbers: NDArray[np.int64] | None = None
        self._video: VideoDetails | None = None

    @property
    def numbers(self) -> NDArray[np.int64]:
        """int64 [N], ascending: k for a video's samples, the file's number in a folder."""
        if self._numbers is None:
            self._numbers = self._source.numbers()
            self._numbers.flags.writeable = False
        return self._numbers

    @property
    def paths(self) -> tuple[Path, ...]:
        """The absolute paths that were opened. Bytes and file objects have a name in `<>`."""
        return tuple(self._source.paths())

    @property
    def path(self) -> Path:
        """The first of `paths`."""
        return self.paths[0]

    @property
    def kind(self) -> Literal["video", "folder", "store"]:
        """What holds the frames."""
        return self._source.kind()

    @property
    def fps(self) -> Fraction:
        """The sampling rate; for "native", the video's average. A folder only records it."""
        return Fraction(*self._about.rate)

    @property
    def tolerance(self) -> float:
        """The seconds by which a sample's frame may start before its time, to be cheaper."""
        return self._about.tolerance

    @cached_property
    def size(self) -> tuple[int, int]:
        """(height, width) of every frame that is read."""
        return (self.kind == "video" and self._opening.size) or self._about.size

    @property
    def crop(self) -> Box | None:
        """The (top, left, height, width) that is kept of the first file, as given or as found."""
        return next(iter(self._about.crops), None)

    @property
    def ignored(self) -> int:
        """How many entries of a folder are not frames."""
        return self._about.ignored

    @property
    def video(self) -> VideoDetails | None:
        """What kind of video this is; `None` for a folder or a store."""
        if self._video is None and self.kind == "video" and (details := self._source.details()):
            details["rate"] = Fraction(*details["rate"])
            self._video = VideoDetails(**details)
        return self._video

    @property
    def times(self) -> NDArray[np.float64] | None:
        """For a video or its store, the second at which each sample's own frame starts."""
        shown = self._source.shown()
        return shown[1] if shown else None

    @property
    def source_frames(self) -> NDArray[np.int64] | None:
        """For a video or its store, the place of each sample's frame among all, from 0."""
        shown = self._source.shown()
        return shown[0] if shown else None

    @cached_property
    def _about(self) -> _About:
        return _About(**self._source.about())

    def __len__(self) -> int:
        return self._about.length

    def __getitem__(self, index: SupportsIndex | slice | ArrayLike) -> NDArray[np.uint8]:
        if isinstance(index, slice):
            return self.read(np.arange(*index.indices(len(self))))
        if isinstance(index, tuple):
            raise TypeError("frames takes one index, slice or list; index the result for pixels")
        given: Any = index
        if np.ndim(given):
            return self.read([self._from_start(k) for k in integers(given, "indices").tolist()])
        return self._read(np.array([self._from_start(operator.index(given))], np.uintp), None)[0]

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return (self[k] for k in range(len(self)))

    def __repr__(self) -> str:
        if not self._source.is_open():
            return f"<Frames {self.path}: not read yet>"
        return f"<Frames {self.path}: {len(self)} of {self.size[1]}x{self.size[0]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        source, parts = self._source, self._contents or self.paths
        known: dict[str, Any] = {"indexes": source.indexes()}
        if source.is_open():
            known["found_crops"] = self._about.crops
        # Bytes travel with the pickle, and a folder's files are always read as they are now.
        stamp = None if self._contents or self.kind == "folder" else source.stamp()
        if self.kind == "video" and not known["indexes"] and self._positions is None:
            return _unpickle_lazily, (parts, self._opening, known, stamp)
        frames = self._about, self._positions, self.numbers
        return _unpickle, (parts, self._opening, known, *frames, stamp)

    def read(self, positions: ArrayLike, *, threads: int | None = None) -> NDArray[np.uint8]:
        """Return uint8 [len(positions), H, W, 3]. Positions may repeat and come in any order.

        Args:
            positions: The frames' indices, from 0.
            threads: Decoding threads; by default one per core, up to 16.

        Raises:
            LoaderError: A frame does not exist or cannot be decoded.
        """
        return self._read(self._checked(positions, "read").view(np.uintp), threads)

    def _read(self, positions: NDArray[np.uintp], threads: int | None) -> NDArray[np.uint8]:
        out = np.empty((len(positions), *self.size, 3), np.uint8)
        self._source.read_into(positions, out.reshape(-1), thread_count(threads))
        return out

    def at(self, seconds: ArrayLike, *, threads: int | None = None) -> NDArray[np.uint8]:
        """Return the frames on screen at these seconds: uint8 [*seconds.shape, H, W, 3].

        A video gives any of its frames, whatever its `fps` and `tolerance`. A store gives those
        that it holds. In a folder, number n is on screen from n / fps seconds on.

        Args:
            seconds: Times, counted from the first frame.
            threads: Decoding threads; by default one per core, up to 16.

        Raises:
            LoaderError: There is no such frame, or it cannot be decoded.
        """
        times = np.asarray(seconds, np.float64)
        out = np.empty((*times.shape, *self.size, 3), np.uint8)
        self._source.read_at_into(times.ravel(), out.reshape(-1), thread_count(threads))
        return out

    def select(self, positions: ArrayLike, numbers: ArrayLike | None = None) -> Frames:
        """Return some of the frames as a source of their own, without decoding any.

        Args:
            positions: Their indices, ascending.
            numbers: New, ascending numbers for them. By default they keep theirs.
        """
        wanted = self._checked(positions, "select")
        named = self.numbers[wanted] if numbers is None else integers(numbers, "numbers")
        source = self._source.select(wanted.astype(np.uintp), named)
        in_source = wanted if self._positions is None else self._positions[wanted]
        return Frames(source, self._opening, self._contents, in_source)

    def pack(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quality: int | None = None,
        threads: int | None = None,
    ) -> Frames:
        """Decode every frame once into a store, and return the store's frames.

        An interrupted attempt is continued, and a store is left alone if the recording still has
        the bytes that it was packed from. The store is no more readable than the recording.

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
        with self._packing(store := Path(path).expanduser()):
            self._source.pack(store, quality, thread_count(threads))
        return open_frames(path, check_source=False)

    def _packing(self, store: Path) -> contextlib.AbstractContextManager[None]:
        return packing_privately(store, None if self._contents else self.paths)

    def _pack_in_cache(self, quality: int | None, threads: int | None) -> Frames:
        if self.kind == "store" and quality is None:
            return self
        origin = self._source.stamp() if self._contents else [p.resolve() for p in self.paths]
        positions = None if self._positions is None else self._positions.tobytes()
        about = origin, self._about._replace(ignored=0), self._opening.stream, positions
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

    def _checked(self, positions: ArrayLike, method: str) -> NDArray[np.int64]:
        wanted = integers(positions, "positions")
        count = len(self)
        # For the frame or two that a loop asks for, this is quicker than NumPy's comparisons.
        for index in wanted.tolist():
            if index < 0:
                cause = (
                    f"Index {index} is out of range: {method} takes no negative indices. "
                    "To count from the end, use frames[...]."
                )
                raise failure(self.path, cause, FrameIndexError)
            if index >= count:
                raise self._out_of_range(index)
        return wanted

    def _from_start(self, index: int) -> int:
        count = len(self)
        if not -count <= index < count:
            raise self._out_of_range(index)
        return index % count

    def _out_of_range(self, index: int) -> native.LoaderError:
        count = len(self)
        if self._positions is not None:
            reason = f"this selection has {count} frames."
        elif self.video and not self._about.every_frame:
            reason = f"at fps={float(self.fps):g} this video has {count} samples."
            if count <= index < self.video.frames:
                reason += f" For all {self.video.frames} frames, pass fps='native'."
        else:
            reason = f"this {self.kind} has {count} frames."
        return failure(self.path, f"Index {index} is out of range: {reason}", FrameIndexError)


def pack_together(stores: Sequence[tuple[Frames, Path, int | None]]) -> None:
    """Pack (frames, path, quality) for several rates or sizes of one video, in one pass over it."""
    with contextlib.ExitStack() as stack:
        for frames, path, _ in stores:
            stack.enter_context(frames._packing(path))
        jobs = [(frames._source, path, quality) for frames, path, quality in stores]
        native.pack_together(jobs, thread_count(None))


def resampled(frames: Frames, fps: int, size: tuple[int, int] | None) -> Frames:
    """Open a video or folder again, with the same track and crops, exactly at another rate."""
    opening = replace(
        frames._opening, rate=(fps, 1), size=size, short_side=None, microseconds_early=0
    )
    return _open(frames._contents or frames.paths, opening, found_crops=frames._about.crops)


def open_frames(
    path: Given | Sequence[Given],
    fps: float | Fraction | Literal["native"] | None = None,
    size: tuple[int, int] | int | EllipsisType | None = ...,
    *,
    fit: Fit | None = None,
    crop: Sequence[int] | Literal["auto"] | None = None,
    tolerance: float | None = None,
    stream: int | None = None,
    lazy: bool = False,
    check_source: bool = True,
    name: str | None = None,
) -> Frames:
    """Open a video, a folder of numbered pictures, or a frame store.

    Args:
        path: What to open. A video may also be bytes, or a seekable file object, which is read
            from where it stands and must stay open. A list of videos is one recording, in which
            each starts where the one before it ends.
        fps: Samples per second of a video; 1 by default. Sample k is the last frame shown at or
            before k / fps seconds + 0.5 ms, counted from the first frame. With "native", sample k
            is frame k.
        size: (height, width); (224, 224) by default. One number is the shorter side, and keeps
            the aspect. `None` keeps the first frame's size, as cropped.
        fit: How a picture meets a size of another aspect: "stretch", which is the default; "crop"
            to keep its middle; or "pad" with black.
        crop: What to keep of each frame before it is scaled: (top, left, height, width) in upright
            pixels, or "auto" for the picture within black borders, found once for each file.
        tolerance: A sample of a video may come from up to this many seconds earlier. The loader
            picks the frame that is cheapest to decode, which is usually a keyframe.
            `Frames.times` tells which it was.
        stream: Which of a file's video tracks to read, from 0. By default the default one.
        lazy: Read nothing of a video, and so find no fault in it, until it is needed. A path that
            does not exist counts as such a video.
        check_source: Refuse a store whose source still exists and has changed since packing.
        name: What errors call a video that is given as bytes or a file object.

    A store has the rate, size, fit, crop and tolerance that it was packed with, and refuses to be
    opened with others.

    Raises:
        LoaderError: The path cannot be used; the message says why.
    """
    opening = Opening.of(
        1 if fps is None else fps,
        DEFAULT_SIZE if size is ... else size,
        fit or "stretch",
        crop,
        stream,
        tolerance or 0,
    )
    frames = _open(parts_of(path, name), opening, lazy=lazy)
    if frames.kind != "store":
        return frames
    has = frames._about
    rate = Fraction(*opening.rate) if opening.rate else "native"
    for words, given, asked, packed in (
        ("at {} fps", fps, rate, "native" if has.every_frame else frames.fps),
        ("at size {}", None if size is ... else opening.size, opening.size, has.size),
        ("with a shorter side of {}", opening.short_side, opening.short_side, min(has.size)),
        ("with fit={!r}", fit, fit, has.fit),
        ("with tolerance={}", tolerance, round(tolerance or 0, 6), round(has.tolerance, 6)),
    ):
        if given is not None and asked != packed:
            cause = f"was packed {words.format(packed)}, not {asked}; pack again"
            raise failure(frames.path, cause)
    if check_source:
        frames._source.check_fresh()
    return frames


def _open(parts: Sequence[Part], opening: Opening, lazy: bool = False, **known: Any) -> Frames:
    source = native.Source(parts, opening, lazy=lazy, index_folder=index_folder(), **known)
    return Frames(source, opening, None if all(isinstance(p, Path) for p in parts) else parts)


def _unpickle(
    parts: Sequence[Part],
    opening: Opening,
    known: dict[str, Any],
    about: _About,
    positions: NDArray[np.int64] | None,
    numbers: NDArray[np.int64],
    stamp: int | None = None,
) -> Frames:
    frames = _open(parts, opening, **known)
    _check_stamp(frames, stamp)
    if positions is not None:
        frames = frames.select(positions, numbers)
    is_alike = frames._about._replace(ignored=about.ignored) == about
    if not (is_alike and np.array_equal(frames.numbers, numbers)):
        raise failure(frames.path, _CHANGED_SINCE_PICKLING)
    return frames


def _unpickle_lazily(
    parts: Sequence[Part], opening: Opening, known: dict[str, Any], stamp: int | None
) -> Frames:
    frames = _open(parts, opening, lazy=True, **known)
    _check_stamp(frames, stamp)
    return frames


def _check_stamp(frames: Frames, stamp: int | None) -> None:
    if stamp is not None and stamp != frames._source.stamp():
        is_there = all(path.exists() for path in frames.paths)
        raise failure(frames.path, _CHANGED_SINCE_PICKLING if is_there else _GONE_SINCE_PICKLING)
