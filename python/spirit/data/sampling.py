"""A video's frames as samples at the model's rate, joined to its labels by time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, Protocol

import numpy as np

from spirit.config.schema import Crop
from spirit.data.labels.clock import Seconds, samples_at, seconds_of
from spirit.data.records import Clock, Integers, Video
from spirit.data.sources.joined import Source, parts_of
from spirit.errors import InputError, some
from spirit.loader import Frames, open_frames
from spirit.loader._arguments import Box
from spirit.storage.cache import digest
from spirit.storage.cache.notes import fingerprint


class FrameSettings(Protocol):
    """A config's `[data]`, or a model's card."""

    @property
    def fps(self) -> float: ...
    @property
    def size(self) -> tuple[int, int]: ...
    @property
    def crop(self) -> Crop: ...
    @property
    def tolerance(self) -> float: ...


@dataclass(frozen=True)
class Sampling:
    """The frames that a model wants of a recording, in the terms of `open_frames`."""

    fps: int
    size: tuple[int, int]
    crop: Box | Literal["auto"] | None = None
    tolerance: float = 0

    @classmethod
    def of(cls, form: FrameSettings) -> Sampling:
        # A sample never reaches back to the time of the one before it, so no two share a frame.
        tolerance = min(form.tolerance, 0.99 / form.fps)
        crop = None if form.crop == "none" else form.crop
        # Only features come at a rate that is no whole number, and no frames are read for those.
        return cls(math.ceil(form.fps), form.size, crop, tolerance)

    def open(self, source: Source, fps: Fraction | None = None) -> Frames:
        """Open a folder under its files' numbers, and anything else at this rate.

        With `fps`, a video is opened at that rate, and exactly, for labels that name its frames.
        """
        if source.is_dir():
            return open_frames(source, size=self.size, crop=self.crop)
        # A store keeps the frames that it was packed with.
        if self.tolerance and not fps and open_frames(source, lazy=True).kind == "video":
            return open_frames(
                source, self.fps, self.size, crop=self.crop, tolerance=self.tolerance
            )
        return open_frames(source, fps or self.fps, self.size, crop=self.crop)


def describe_frames(
    name: str, source: Source, sampling: Sampling, quality: int | None
) -> dict[str, Any]:
    """Say, for the record of a cached file, which frames it was made from."""
    form = {"fps": sampling.fps, "size": list(sampling.size), "quality": quality}
    return {"video": name, "source": str(source)} | form


@dataclass(frozen=True)
class Samples:
    """The frames that a model reads of one recording, and the times that it is to predict.

    Attributes:
        frames: Numbered by sample. They may come from a store of `source`.
        frame_ids: The place of each among all frames of the video, or all files of the folder.
        key: With a frame's id, this names its pixels, whatever rate it was sampled at.
        about: What `describe_frames` says.
    """

    source: Source
    frames: Frames
    seconds: Seconds
    frame_ids: Integers
    key: str
    about: dict[str, Any]

    @classmethod
    def of(
        cls,
        source: Source,
        frames: Frames,
        seconds: Seconds,
        sampling: Sampling,
        quality: int | None = None,
        name: str | None = None,
    ) -> Samples:
        """Identify frames that were opened with `sampling`, or from a store of JPEG `quality`."""
        key = digest(content_id(source), sampling.size, sampling.crop, quality)
        if (ids := frames.source_frames) is None:
            ids = np.arange(len(frames)) if frames._positions is None else frames._positions
            if not source.is_dir():
                # A store that does not know its frames' places can only count its own.
                key = digest(key, frames.path.name)
        about = describe_frames(name or source.name, source, sampling, quality)
        return cls(source, frames, seconds, ids, key, about)


@dataclass(frozen=True)
class Recording:
    """Frames numbered by sample, so that second s is number s * fps, and their labels.

    Attributes:
        opened: Its frames as the cache knows them, by what the recording held when it was opened.
        quality: The JPEG quality of the store that the frames come from, if it is lossy.
    """

    video: Video
    frames: Frames
    fps: int
    opened: Samples | None = None
    quality: int | None = None

    @property
    def seconds(self) -> Seconds:
        """Every time at the rate of labels that has a frame, labelled or not."""
        return label_times(self.frames, self.fps, self.video.label_fps or 1)

    def samples(self, seconds: Seconds | None = None) -> Samples:
        """Return its frames with the times to predict, which by default are all of them."""
        assert self.opened, "open_recordings identifies the frames"
        return self.opened if seconds is None else replace(self.opened, seconds=seconds)

    def positions(self, seconds: Seconds) -> Integers:
        """Return where the frames at these times are in `frames`."""
        return np.searchsorted(self.frames.numbers, samples_at(seconds, self.fps))


def label_times(frames: Frames, fps: int, label_fps: int) -> Seconds:
    """Return the times at `label_fps` for which samples at `fps` have a frame."""
    step = fps // label_fps
    return seconds_of(frames.numbers[frames.numbers % step == 0] // step, label_fps)


def source_of(video: Video, fps: float) -> Source:
    """Prefer extracted frames, unless the model wants more than the usual one a second."""
    path = (video.folder or video.file) if fps == 1 else (video.file or video.folder)
    assert path, "attach_recordings comes first"
    return path


def content_id(source: Source) -> str:
    """Name a recording by its bytes, wherever it lies. Runs and output folders store this name."""
    parts = [fingerprint(part) for part in parts_of(source)]
    return parts[0] if len(parts) == 1 else digest(parts)


def recording_fingerprint(video: Video, fps: float) -> str:
    """Hash the content of the recording that is read at `fps`."""
    return content_id(source_of(video, fps))


def source_key(video: Video, sampling: Sampling) -> str:
    """Name what `open_source` gives, by the recording's content and not by its place."""
    path, content = source_of(video, sampling.fps), recording_fingerprint(video, sampling.fps)
    if sampling.crop:
        # Each file of a joined recording has its own automatic crop.
        if sampling.crop == "auto" and len(parts_of(path)) > 1:
            content = digest(content, sampling.crop, "each")
        else:
            content = digest(content, sampling.crop)
    if path.is_dir():
        return digest(content, sampling.size)
    chosen = None
    if video.raw:
        rate, frames_in_uncut_video = video.raw
        chosen = rate, frames_in_uncut_video.tolist(), video.seconds.tolist()
    if sampling.tolerance:
        content = digest(content, sampling.tolerance)
    return digest(content, sampling.size, sampling.fps, chosen)


def recording_key(video: Video, sampling: Sampling, quality: int | None) -> str:
    """Name the samples of a video, read from a store of `quality`, without opening it."""
    return digest(source_key(video, sampling), _numbering(video, sampling), quality)


def _numbering(video: Video, sampling: Sampling) -> tuple[Clock, list[int], int] | None:
    """Return what decides how a folder's numbers meet time, which includes where labels end."""
    if not source_of(video, sampling.fps).is_dir():
        return None
    return video.numbering or Clock(), video.numbers[-1:].tolist(), sampling.fps


def open_source(video: Video, sampling: Sampling) -> Frames:
    """Open a folder under its files' numbers, or a video file under its samples'."""
    path = source_of(video, sampling.fps)
    if path.is_dir() or video.raw is None:
        return sampling.open(path)
    rate, raw = video.raw
    if not 0 < rate <= 1000 or raw.min() < 0 or (np.diff(raw) < 0).any():
        raise InputError(
            f"{video.label_file}: to read {path.name}, images need fps and rising raw_id"
        )
    frames = sampling.open(path, rate)
    if raw[-1] >= len(frames):
        raise InputError(
            f"{video.label_file}: labels run past the end of {path.name}: raw_id {raw[-1]}, but "
            f"it has {len(frames)} frames. The video must be the uncut one"
        )
    # The samples of the second that leads up to each label.
    back = np.arange(sampling.fps)[::-1]
    samples = (video.seconds[:, None] * sampling.fps - back).ravel()
    positions = (raw[:, None] + Clock(rate).number(-back, sampling.fps)).ravel()
    keep = (samples >= 0) & (positions >= 0)
    return frames.select(np.maximum.accumulate(positions[keep]), samples[keep])


def resample(frames: Frames, clock: Clock, fps: int) -> Frames:
    """Renumber a folder's frames by sample. Each shows until the next number's time."""
    if clock == Clock(Fraction(fps)):
        return frames
    first = np.maximum(clock.sample(frames.numbers, fps), 0)
    counts = np.maximum(clock.sample(frames.numbers + 1, fps) - first, 0)
    positions = np.repeat(np.arange(len(frames)), counts)
    within = np.arange(len(positions)) - (np.cumsum(counts) - counts)[positions]
    return frames.select(positions, first[positions] + within)


def folder_clock(video: Video, frames: Frames) -> Clock:
    """Files carry the labels' numbers, unless they are too few for that and count seconds."""
    clock, last = video.numbering or Clock(), video.seconds.max(initial=0)
    files_count_seconds = frames.numbers[-1] <= 2 * last
    labels_count_frames = clock.rate > 2 and video.numbers.max(initial=0) > 2 * last
    if files_count_seconds and labels_count_frames:
        return Clock(origin=min(int(frames.numbers[0]), 1))
    return clock


def join(video: Video, source: Frames, fps: int) -> tuple[Recording, list[str]]:
    """Match a video's labels to its frames by time, and return the result with any notices.

    Raises:
        InputError: A labelled frame is missing.
    """
    path = source_of(video, fps)
    frames = source
    notices = []
    if path.is_dir():
        clock = folder_clock(video, source)
        frames = resample(source, clock, fps)
        if math.ceil(clock.rate) < (video.label_fps or 1):
            raise InputError(
                f"{path}: has {clock.rate} frames a second, too few for data.label_fps = "
                f"{video.label_fps}. If it has more, give their rate in data.format_options.fps"
            )
        if clock != (video.numbering or Clock()):
            notices.append(f"{path}: its files are taken as one per second, from {clock.origin}")
        if clock.rate < fps:
            notices.append(f"{path}: has {clock.rate} frames a second, so clips repeat them")
        if source.ignored:
            notices.append(f"{path}: files that are not frames were ignored ({source.ignored})")
    seconds = label_times(frames, fps, video.label_fps or 1)
    video = fit_labels(video, seconds, fps)
    unlabelled = seconds[-1] - video.seconds[-1] if path.is_file() and len(video.numbers) else 0
    if unlabelled >= 1:
        notices.append(
            f"{path}: is longer than its labels; its last {unlabelled:.10g} s are unlabelled"
        )
    return Recording(video, frames, fps), notices


def fit_labels(video: Video, seconds: Seconds, fps: float) -> Video:
    """Return the labels of a recording with frames at `seconds`, or raise for those it lacks."""
    path = source_of(video, fps)
    if len(seconds):
        video = video.ending_at(float(seconds[-1]))
    missing = video.numbers[~np.isin(video.seconds, seconds)]
    if len(missing) and path.is_dir():
        if len(missing) == 1:
            raise InputError(f"{path}: frame {missing[0]} is labelled but is missing")
        raise InputError(f"{path}: frames {some(missing)} are labelled but are missing")
    if len(missing):
        raise InputError(
            f"{video.label_file}: labels run past the end of {path.name}, whose last sample is "
            f"at {seconds[-1]:.10g} s: frame {missing[0]} and {len(missing) - 1:,} more"
        )
    return video


def read_through(frames: Frames) -> None:
    """Read every frame, to raise the error of the first that is damaged."""
    # About 256 MB at a time: enough to keep all decoding threads busy.
    step = max(2**28 // (3 * frames.size[0] * frames.size[1]), 1)
    for start in range(0, len(frames), step):
        frames.read(np.arange(start, min(start + step, len(frames))))


def read_ends(frames: Frames) -> None:
    """Read the first and last frames. A cut-off file can open, and still list its lost ones."""
    frames.read([0, len(frames) - 1])
