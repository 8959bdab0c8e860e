"""Timed jobs that read a frame or two in each call, at the video's own size, from an open file.

That is how a `Dataset` or a plain loop reads. The `cpu` jobs count the process's CPU time, which
is what limits a `DataLoader` whose workers fill the cores.
"""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jobs import Reader, once

PAIRS, FURTHEST = 150, 5


def _ours(path: Path, threads: int) -> Reader:
    """With the default threads, as a program would call it."""
    from spirit.loader import open_frames

    frames = open_frames(path, "native", None)
    return len(frames), frames.read


def _torchcodec(path: Path, threads: int) -> Reader:
    from torchcodec.decoders import VideoDecoder

    video = VideoDecoder(path, num_ffmpeg_threads=threads)

    def read(indices: Sequence[int]) -> Any:
        return video[indices[0]] if len(indices) == 1 else video.get_frames_at(indices).data

    return len(video), read


def _decord(path: Path, threads: int) -> Reader:
    import decord

    video = decord.VideoReader(str(path), num_threads=threads)

    def read(indices: Sequence[int]) -> Any:
        return (video[indices[0]] if len(indices) == 1 else video.get_batch(indices)).asnumpy()

    return len(video), read


def _video_reader(path: Path, threads: int) -> Reader:
    from video_reader import PyVideoReader

    video = PyVideoReader(str(path), threads=threads)
    return len(video), video.get_batch


def _in_order(count: int) -> list[list[int]]:
    return [[k] for k in range(count)]


def _nearby_pairs(count: int) -> list[list[int]]:
    rng = np.random.default_rng(0)
    firsts = rng.integers(count - FURTHEST, size=PAIRS)
    return np.stack([firsts, firsts + rng.integers(1, FURTHEST + 1, size=PAIRS)], 1).tolist()


def _calls_per_second(
    library: Callable[[Path, int], Reader],
    pattern: Callable[[int], list[list[int]]],
    clock: Callable[[], float],
    path: Path,
    threads: int,
) -> float:
    count, read = library(path, threads)
    calls = pattern(count)

    def read_all() -> int:
        for indices in calls:
            read(indices)
        return len(calls)

    return once(read_all, clock)


LIBRARIES = {
    "ours": _ours,
    "torchcodec": _torchcodec,
    "decord": _decord,
    "video_reader": _video_reader,
}
WORK = {
    "loop": (_in_order, time.perf_counter),
    "cpuloop": (_in_order, time.process_time),
    "cpupairs": (_nearby_pairs, time.process_time),
}
JOBS = {
    f"{work}_{name}": functools.partial(_calls_per_second, library, *how)
    for work, how in WORK.items()
    for name, library in LIBRARIES.items()
}
