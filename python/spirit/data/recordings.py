"""From a config to a dataset, its split and its recordings, with the quick checks on the way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from spirit.config.schema import Config, Data
from spirit.data.checks.problems import distinct
from spirit.data.checks.rates import check_rate
from spirit.data.features.checks import attach_features
from spirit.data.features.files import feature_files
from spirit.data.labels.classes import name_key
from spirit.data.readers import read_labels, reader_options
from spirit.data.records import Classes, Clock, Dataset, Video
from spirit.data.sampling import (
    Recording,
    Samples,
    Sampling,
    fit_labels,
    join,
    open_source,
    read_ends,
    read_through,
    recording_key,
    source_of,
)
from spirit.data.sources import stores
from spirit.data.sources.layout import attach_recordings, without_video_suffix
from spirit.data.sources.timeline import frame_times
from spirit.errors import InputError, log, some, suggestion
from spirit.loader import Frames, LoaderError, open_frames
from spirit.progress import progress
from spirit.storage.cache import digest, entries
from spirit.storage.cache.budget import free_bytes, is_writable, make_room
from spirit.storage.cache.notes import read_note, write_note
from spirit.storage.cache.usage import session

T = TypeVar("T")
# Labels count in seconds, so a smaller offset matters little.
AUDIO_LEAD_SECONDS = 0.5


def open_labels(data: Data, classes: Classes | None = None, tracks: Sequence[str] = ()) -> Dataset:
    """Read a config's labels, at its rate.

    Args:
        classes: A table takes these in place of its own.
        tracks: If given, the faults of other tracks are left out.
    """
    dataset = read_labels(data.root, data.format, reader_options(data), classes)
    dataset.videos = {id: video.at_rate(data.label_fps) for id, video in dataset.videos.items()}
    return dataset.for_tracks(tracks) if tracks else dataset


def dropped_ids(drop: Sequence[str], known: Iterable[str], where: object) -> list[str]:
    """Return the videos of `data.drop` as `known` spells them. A slip would exclude nothing."""
    ids = {name_key(id): id for id in known}
    drop = [id if name_key(id) in ids else without_video_suffix(id) for id in drop]
    if unknown := [id for id in dict.fromkeys(drop) if name_key(id) not in ids]:
        hint = suggestion(unknown[0], ids.values()) or f"; its videos are {some(ids.values())}"
        raise InputError(f"data.drop names {some(unknown)}, which {where} does not have{hint}")
    return [ids[name_key(id)] for id in drop]


def droppable(dataset: Dataset, data: Data) -> list[str]:
    """Return what `data.drop` may name: the dataset's videos, and any that a split lists."""
    folds = (fold for own in dataset.splits.values() for fold in own)
    lists = [ids for fold in folds for ids in (fold.train, fold.val, fold.test)]
    lists += [data.train, data.val, data.test]
    return [*(id for ids in lists for id in ids or ()), *dataset.listed, *dataset.ids]


def without_dropped(dataset: Dataset, data: Data) -> Dataset:
    """Leave out the videos of `data.drop`, for a command that makes no split."""
    return dataset.without(dropped_ids(data.drop, droppable(dataset, data), dataset.root))


def seconds_in(video: Video) -> float | None:
    """Return how long a video's recording lasts, if it has one that opens."""
    with suppress(LoaderError, InputError):
        if video.file:
            return float(frame_times(video.file)[-1])
        if video.folder:
            return float(
                (video.numbering or Clock()).start(open_frames(video.folder).numbers + 1)[-1]
            )
    return None


def announce(dataset: Dataset, most: int | None = 5, videos: Sequence[str] = ()) -> None:
    """Log a dataset's warnings.

    Args:
        most: How many to log. With None, every warning about anything is logged.
        videos: Log those about these videos; by default, those about the dataset as a whole.
    """
    about: Sequence[str | None] = videos or [None]
    shown = distinct(
        p for p in dataset.problems if not p.is_error and (not most or p.video in about)
    )
    for problem in shown[:most]:
        log.warning("%s", problem.message)
    if most and len(shown) > most:
        log.warning("%d more notices; `spirit data check` lists them all", len(shown) - most)


def attach_sources(dataset: Dataset, data: Data) -> list[Path]:
    """Give each video its recording or its features, and return the files without labels."""
    if not data.features:
        return attach_recordings(dataset)
    dataset.features = attach_features(dataset, data.features, data.fps, data.label_fps)
    labelled = set(map(name_key, dataset.ids))
    return [path for path in feature_files(data.features) if name_key(path.stem) not in labelled]


def _check_clip_length(dataset: Dataset, data: Data) -> None:
    seconds = max([(data.clip_len - 1) * data.stride / data.fps, *data.lookback])
    if dataset.max_clip_seconds is not None and seconds > dataset.max_clip_seconds:
        raise InputError(
            f"{dataset.root}: its videos are separate short clips, and a model that looks "
            f"{seconds:g} s back would mix them. Lower data.clip_len, data.stride or "
            f"data.lookback, so that it looks at most {dataset.max_clip_seconds} s back"
        )


def open_dataset(data: Data, classes: Classes | None = None, tracks: Sequence[str] = ()) -> Dataset:
    """Read the labels, find their recordings, and check that the rate suits `tracks`."""
    dataset = open_labels(data, classes, tracks)
    _check_clip_length(dataset, data)
    attach_sources(dataset, data)
    for track in tracks:
        check_rate(dataset, track, data.label_fps, "label_fps" in data.model_fields_set)
    announce(dataset)
    return dataset


def for_each_video(
    dataset: Dataset, videos: Sequence[Video], title: str, function: Callable[[Video], T]
) -> dict[str, T]:
    """Call a function that reads a whole file on four videos at a time.

    Returns its results by video id. A video that fails gets an error in `dataset` instead.
    """
    results = {}
    pool = ThreadPoolExecutor(4)
    try:
        with progress(title, len(videos)) as advance:
            futures = [pool.submit(function, video) for video in videos]
            for video, future in zip(videos, futures, strict=True):
                with dataset.collecting(video.id):
                    results[video.id] = future.result()
                advance(1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return results


def open_sources(
    dataset: Dataset, videos: Sequence[Video], sampling: Sampling, quality: int | None = None
) -> dict[str, Frames]:
    """Open each video's store or source. One that fails or is cut off gets an error instead."""
    if dataset.features:
        raise InputError("This needs the videos, but data.features gives features in their place")

    def open_one(video: Video) -> Frames:
        frames = stores.open_packed(video, sampling, quality)
        read_ends(frames)
        return frames

    return for_each_video(dataset, videos, "Opening", open_one)


def recorder_notices(frames: Frames) -> Iterator[str]:
    """Yield what is unusual about a video file, to follow its name."""
    if not (video := frames.video):
        return
    if video.interlaced:
        yield "is interlaced; each frame's earlier field is read"
    if video.hdr:
        yield "is HDR, and is converted to ordinary range"
    if video.tracks > 1:
        yield (
            f"has {video.tracks} video tracks, of which track {video.track} "
            "(from 0) is read; check it with --contact-sheet"
        )
    if video.audio_lead >= AUDIO_LEAD_SECONDS:
        yield (
            f"its video starts {video.audio_lead:.1f} s after its audio. Times "
            "count from the first frame, so labels that were timed in a player may be that late"
        )


def check_recordings(
    dataset: Dataset, videos: Sequence[Video], sampling: Sampling, quality: int | None, decode: bool
) -> dict[str, Frames]:
    """Add an error to `dataset` for each video that is unreadable or lacks a labelled frame.

    Its notices are added too. A recording that passes is noted in the cache, and is not opened
    for this again.

    Args:
        decode: Read every sample, and not only the first and the last.

    Returns:
        The sources that had to be opened.
    """
    if dataset.features:
        return {}

    def key_of(video: Video) -> str:
        return digest(
            "checked",
            recording_key(video, sampling, None),
            video.seconds[-1:].tolist(),
            video.label_fps,
        )

    keys = for_each_video(dataset, videos, "Reading", key_of)
    unchecked = []
    for video in videos:
        if video.id not in keys:
            continue
        note = read_note(keys[video.id])
        if note and (note["decoded"] or not decode):
            with dataset.collecting(video.id):
                fit_labels(video, np.array(note["seconds"]), sampling.fps)
                _add_notices(dataset, video, sampling, note["causes"])
        else:
            unchecked.append(video)
    sources = open_sources(dataset, unchecked, sampling, quality)
    with progress("Checking", len(sources)) as advance:
        for video in unchecked:
            if video.id not in sources:
                continue
            with dataset.collecting(video.id):
                recording, notices = join(video, sources[video.id], sampling.fps)
                path = source_of(video, sampling.fps)
                # The note serves this recording at any place.
                causes = [notice.removeprefix(f"{path}: ") for notice in notices]
                causes += recorder_notices(sources[video.id])
                _add_notices(dataset, video, sampling, causes)
                if decode:
                    read_through(recording.frames)
                seconds = recording.seconds.tolist()
                write_note(
                    keys[video.id], {"seconds": seconds, "decoded": decode, "causes": causes}
                )
            advance(1)
    return sources


def _add_notices(dataset: Dataset, video: Video, sampling: Sampling, causes: list[str]) -> None:
    for cause in causes:
        dataset.warn(f"{source_of(video, sampling.fps)}: {cause}", video.id)


def notices_on(dataset: Dataset, ids: Sequence[str], track: str) -> list[str]:
    """Return the notices that bear on a score of these videos, without the dataset's place."""
    found = (
        problem
        for problem in dataset.problems
        if not problem.is_error and problem.video in (None, *ids) and problem.track in (None, track)
    )
    messages = [problem.message for problem in distinct(found)]
    return [
        re.sub(rf"(?<!\S){re.escape(str(dataset.root.parent))}/", "", text) for text in messages
    ]


def open_recordings(
    dataset: Dataset,
    ids: Iterable[str],
    config: Config,
    *,
    training: bool = False,
    opened: Mapping[str, Frames] | None = None,
) -> list[Recording]:
    """Open videos, or raise all their errors. Training packs them if the budget allows.

    Args:
        opened: Sources that are open already.
    """
    videos = dataset.require_videos(ids)
    sampling = Sampling.of(config.data)
    quality = config.cache.quality if training else None
    sources = {video.id: opened[video.id] for video in videos if opened and video.id in opened}
    sources |= open_sources(dataset, [v for v in videos if v.id not in sources], sampling, quality)
    for video in videos:
        with dataset.collecting(video.id):
            if video.id in sources:
                for notice in join(video, sources[video.id], sampling.fps)[1]:
                    dataset.warn(notice, video.id)
    dataset.require_videos(video.id for video in videos)
    if training:
        sources |= _pack_for_training(videos, sources, config)
    return [_keyed_recording(video, sources[video.id], sampling, quality) for video in videos]


def open_originals(videos: Sequence[Video], config: Config) -> list[Recording]:
    """Open videos that have passed their checks, without looking for their stores."""
    sampling = Sampling.of(config.data)
    return [_keyed_recording(v, open_source(v, sampling), sampling, None) for v in videos]


def _keyed_recording(
    video: Video, source: Frames, sampling: Sampling, store_quality: int | None
) -> Recording:
    quality = store_quality if source.kind == "store" else None
    recording, _ = join(video, source, sampling.fps)
    path = source_of(video, sampling.fps)
    samples = Samples.of(path, recording.frames, recording.seconds, sampling, quality, video.id)
    return replace(recording, opened=samples, quality=quality)


def _is_worth_packing(video: Video, source: Frames, sampling: Sampling) -> bool:
    """A store of a folder holds all its files, which is a waste if most are never sampled."""
    if source.kind != "folder":
        return True
    return 4 * len(join(video, source, sampling.fps)[0].frames) >= len(source)


def _has_room(jobs: list[stores.Job], config: Config) -> bool:
    needed = sum(job.bytes_left for job in jobs if job.frames.kind != "store")
    return (
        is_writable(jobs[0].path)
        and sum(job.bytes for job in jobs) <= config.cache.budget_gb * 1e9
        and needed <= 0.9 * free_bytes(jobs[0].path)
    )


def _pack_for_training(
    videos: list[Video], sources: dict[str, Frames], config: Config
) -> dict[str, Frames]:
    """Pack the recordings that have no store. Folders gain less, so they give way to videos."""
    sampling = Sampling.of(config.data)
    quality = config.cache.quality
    jobs = {
        video.id: stores.cache_job(video, sources[video.id], sampling, quality)
        for video in videos
        if _is_worth_packing(video, sources[video.id], sampling)
    }
    without_folders = {id: job for id, job in jobs.items() if job.frames.kind != "folder"}
    if without_folders.keys() != jobs.keys() and not _has_room(list(jobs.values()), config):
        log.info(
            "Frame folders are decoded in every epoch, since the cache has no room for stores of "
            "%.3g GB; see cache.budget_gb and cache.quality",
            sum(job.bytes for job in jobs.values()) / 1e9,
        )
        jobs = without_folders
    todo = {id: job for id, job in jobs.items() if job.frames.kind != "store"}
    if not todo:
        return {}
    total = sum(job.bytes for job in jobs.values())
    needed = sum(job.bytes_left for job in todo.values())
    path = next(iter(todo.values())).path
    if not is_writable(path):
        log.warning("Decoding videos directly, which is far slower: %s is read-only", path.parent)
        return {}
    fits_budget = total <= config.cache.budget_gb * 1e9
    if fits_budget:
        make_room(needed)
    free = free_bytes(path)
    if not fits_budget or needed > 0.9 * free:
        log.warning(
            "Decoding videos directly, which is far slower: their stores need %.3g GB, "
            "cache.budget_gb is %g and %.3g GB is free. cache.quality = 90 needs less",
            total / 1e9,
            config.cache.budget_gb,
            free / 1e9,
        )
        return {}
    return dict(zip(todo, stores.pack(list(todo.values()), config.runtime.threads), strict=True))


@session.running(budget_gb=0)
def pack_dataset(config: Config) -> list[Frames]:
    """Pack every labelled video into the cache, and return all stores.

    They stand outside the budget, so that no run removes them.
    """
    dataset = without_dropped(open_dataset(config.data), config.data)
    videos = dataset.require_videos(dataset.ids)
    sampling = Sampling.of(config.data)
    quality = config.cache.quality
    sources = open_sources(dataset, videos, sampling, quality)
    dataset.require_videos(dataset.ids)
    jobs = [stores.cache_job(video, sources[video.id], sampling, quality) for video in videos]
    packed = [job.frames for job in jobs if job.frames.kind == "store"]
    todo = [job for job in jobs if job.frames.kind != "store"]
    packed += stores.pack(todo, config.runtime.threads)
    for job in jobs:
        entries.pin(job.path)
    return packed
