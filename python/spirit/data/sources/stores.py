"""Frame stores in the cache: planned, packed once, and found again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spirit.data.records import Video
from spirit.data.sampling import Sampling, describe_frames, open_source, source_key, source_of
from spirit.data.sources.joined import parts_of
from spirit.errors import InputError, Unreadable, log
from spirit.loader import Frames, LoaderError, open_frames
from spirit.progress import progress
from spirit.storage.cache import FRAMES, cache_folder, entries, record_path
from spirit.storage.cache.budget import free_bytes
from spirit.storage.cache.usage import session


@dataclass(frozen=True)
class Job:
    """Frames to pack, and where. A store in the cache has `about`, for its record."""

    frames: Frames
    path: Path
    quality: int | None
    about: dict[str, Any] | None = None

    @property
    def bytes(self) -> int:
        """Exact for raw frames, and a generous guess for JPEG."""
        height, width = self.frames.size
        share = 1 if self.quality is None else 0.25 if self.quality <= 95 else 0.6
        return int(len(self.frames) * (height * width * 3 * share + 64))

    @property
    def bytes_left(self) -> int:
        partial = Path(f"{self.path}.partial")
        return max(self.bytes - (partial.stat().st_size if partial.exists() else 0), 0)


def store_path(video: Video, sampling: Sampling, quality: int | None) -> Path:
    return cache_folder() / FRAMES / f"{source_key(video, sampling)}-{quality or 'raw'}.frames"


def cache_job(video: Video, frames: Frames, sampling: Sampling, quality: int | None) -> Job:
    about = describe_frames(video.id, source_of(video, sampling.fps), sampling, quality)
    return Job(frames, store_path(video, sampling, quality), quality, about)


def open_packed(video: Video, sampling: Sampling, quality: int | None = None) -> Frames:
    """Open a video's store if it has an intact one, and else its source."""
    path = store_path(video, sampling, quality)
    if found := entries.find(path, parts_of(source_of(video, sampling.fps))):
        # The name stands for the recording's content, wherever that is now.
        return open_frames(found, check_source=False)
    entries.report_damage(path)
    return open_source(video, sampling)


def pack(jobs: Sequence[Job], threads: int | None = None) -> list[Frames]:
    """Say how much disk is needed, then pack, continuing whatever was interrupted.

    Raises:
        InputError: With the error of every recording that could not be packed.
    """
    if not jobs:
        return []
    needed = sum(job.bytes_left for job in jobs)
    free = free_bytes(jobs[0].path)
    frames = sum(len(job.frames) for job in jobs)
    folder = jobs[0].path.parent
    plan = f"Packing {frames:,} frames needs {needed / 1e9:.3g} GB in {folder}"
    if needed > free:
        raise InputError(f"{plan}, but only {free / 1e9:.3g} GB is free; a JPEG quality needs less")
    log.info("%s (%.3g GB is free)", plan, free / 1e9)
    folder.mkdir(parents=True, exist_ok=True)
    stores, errors = [], []
    with progress("Packing", frames) as advance:
        for job in jobs:
            try:
                stores.append(_pack_one(job, threads))
            except LoaderError as error:
                errors.append(error)
            advance(len(job.frames))
    if errors:
        raise Unreadable(*errors)
    return stores


def _pack_one(job: Job, threads: int | None) -> Frames:
    with entries.locked(job.path):
        if job.about is None:
            return job.frames.pack(job.path, quality=job.quality, threads=threads)
        # Another run may have packed the same video meanwhile; its store then serves both.
        if entries.find(job.path):
            return open_frames(job.path, check_source=False)
        session.claim(job.path)
        job.path.unlink(missing_ok=True)
        record_path(job.path).unlink(missing_ok=True)
        store = job.frames.pack(job.path, quality=job.quality, threads=threads)
        entries.seal(job.path, job.about)
        return store
