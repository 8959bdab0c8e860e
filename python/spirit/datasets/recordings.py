"""From a config to a dataset, its split and its recordings, with the quick checks on the way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from spirit.config.schema import Config, Data
from spirit.datasets import stores
from spirit.datasets.layout import attach_recordings
from spirit.datasets.problems import distinct
from spirit.datasets.readers import read_labels, reader_options
from spirit.datasets.records import Classes, Dataset, Video
from spirit.datasets.sampling import Recording, Sampling, join
from spirit.errors import log
from spirit.loader import Frames
from spirit.progress import progress


def open_labels(data: Data, classes: Classes | None = None) -> Dataset:
    """Read a config's labels. A table takes `classes` in place of its own."""
    return read_labels(data.root, data.format, reader_options(data), classes)


def open_dataset(data: Data, classes: Classes | None = None) -> Dataset:
    dataset = open_labels(data, classes)
    attach_recordings(dataset)
    general = (p for p in dataset.problems if not (p.is_error or p.video))
    for notice in [p.message for p in distinct(general)][:5]:
        log.warning("%s", notice)
    return dataset


def open_sources(
    dataset: Dataset, videos: Sequence[Video], sampling: Sampling, quality: int | None = None
) -> dict[str, Frames]:
    """Open videos side by side, since each is read through once, and note those that fail."""
    sources = {}
    pool = ThreadPoolExecutor(4)
    try:
        with progress("Opening", len(videos)) as advance:
            futures = [pool.submit(stores.open_packed, v, sampling, quality) for v in videos]
            for video, future in zip(videos, futures, strict=True):
                with dataset.collecting(video.id):
                    sources[video.id] = future.result()
                advance(1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return sources


def open_recordings(
    dataset: Dataset, ids: Iterable[str], config: Config, *, training: bool = False
) -> list[Recording]:
    """Open videos, or raise all their errors. Training packs video files if the budget allows."""
    videos, sampling = dataset.sound(ids), Sampling(config.data.fps, config.data.size)
    quality = config.cache.quality if training else None
    sources = open_sources(dataset, videos, sampling, quality)
    notices = [p.message for p in dataset.problems if not p.is_error and p.video in sources]
    for video in videos:
        with dataset.collecting(video.id):
            if video.id in sources:
                notices += join(video, sources[video.id], sampling.fps)[1]
    dataset.sound(video.id for video in videos)
    if len(notices) > 5:
        notices[5:] = [f"{len(notices) - 5} more notices; `spirit data check` lists them all"]
    for notice in notices:
        log.warning("%s", notice)
    if training:
        sources |= _packed(videos, sources, config)
    return [join(video, sources[video.id], sampling.fps)[0] for video in videos]


def _packed(videos: list[Video], sources: dict[str, Frames], config: Config) -> dict[str, Frames]:
    sampling, quality = Sampling(config.data.fps, config.data.size), config.cache.quality
    jobs = {
        video.id: stores.Job(
            sources[video.id], stores.store_path(video, sampling, quality), quality
        )
        for video in videos
        if sources[video.id].kind != "folder"
    }
    todo = {id: job for id, job in jobs.items() if job.frames.kind == "video"}
    if not todo:
        return {}
    total, left = sum(j.bytes for j in jobs.values()), sum(j.bytes_left for j in todo.values())
    free = stores.free_bytes(next(iter(todo.values())).path)
    if total > config.cache.budget_gb * 1e9 or left > 0.9 * free:
        log.warning(
            "Decoding videos directly, which is far slower: their stores need %.3g GB, "
            "cache.budget_gb is %g and %.3g GB is free. cache.quality = 90 needs less",
            *(total / 1e9, config.cache.budget_gb, free / 1e9),
        )
        return {}
    return dict(zip(todo, stores.pack(list(todo.values()), config.runtime.threads), strict=True))


def pack_dataset(config: Config) -> list[Frames]:
    """Pack every labelled video into the cache, whatever the budget, and return all stores."""
    dataset, quality = open_dataset(config.data), config.cache.quality
    videos, sampling = dataset.sound(dataset.ids), Sampling(config.data.fps, config.data.size)
    sources = open_sources(dataset, videos, sampling, quality)
    dataset.sound(dataset.ids)
    jobs = [
        stores.Job(sources[v.id], stores.store_path(v, sampling, quality), quality) for v in videos
    ]
    done = [job.frames for job in jobs if job.frames.kind == "store"]
    return done + stores.pack(
        [job for job in jobs if job.frames.kind != "store"], config.runtime.threads
    )
