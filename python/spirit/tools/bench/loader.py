"""How fast the loader is on one recording."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from spirit.data.sources.layout import holds_frames, recordings
from spirit.errors import InputError, log
from spirit.evaluation.reports.tables import Table
from spirit.loader import ClipLoader, Frames, open_frames
from spirit.loader._arguments import thread_count
from spirit.storage.files import scratch_folder

MAX_SAMPLES = 300


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _clip_rate(frames: Frames, threads: int, seconds: float, training: bool) -> float:
    """Time whole epochs, so that nothing that was read ahead goes uncounted."""
    count = 0
    step = 16
    started = time.perf_counter()
    while not count or time.perf_counter() - started < seconds:
        ends = np.random.default_rng(count).permutation(frames.numbers)[:step] if training else None
        loader = ClipLoader(
            [frames], shuffle=training, augment=training, seed=count, ends=[ends], threads=threads
        )
        count += sum(len(batch.frame) for batch in loader)
        step *= 2
    return count / (time.perf_counter() - started)


def measure(path: Path | None, threads: int | None, seconds: float) -> dict[str, Any]:
    threads = thread_count(threads)
    with scratch_folder() as scratch:
        if path is None:
            from spirit.tools.bench.samples import sample_video

            log.info("Generating a video")
            path = sample_video(Path(scratch, "generated.mp4"))
        elif path.is_dir() and not holds_frames(path):
            if not (first := next(recordings(path), None)):
                raise InputError(f"{path}: holds no video and no folder of frames")
            path = first
        started = time.perf_counter()
        whole = open_frames(path)
        opening = time.perf_counter() - started
        frames = whole.select(range(min(len(whole), MAX_SAMPLES)))
        reading = _timed(lambda: frames.read(range(len(frames)), threads=threads))
        seconds_per_sample = reading / len(frames) + opening / len(whole)
        rates = {
            "samples in order, opening included": 1 / seconds_per_sample,
            "evaluation clips": _clip_rate(frames, threads, seconds, training=False),
            "shuffled, augmented clips": _clip_rate(frames, threads, seconds, training=True),
        }
        results = {
            "path": str(path),
            "kind": whole.kind,
            "size": whole.size,
            "samples": len(frames),
            "threads": threads,
        }
        if whole.kind != "store":
            store = Path(scratch, "store")
            rates["samples packed"] = len(frames) / _timed(
                lambda: frames.pack(store, threads=threads)
            )
            rates["shuffled, augmented clips from the store"] = _clip_rate(
                open_frames(store), threads, seconds, training=True
            )
            results["store_bytes_per_sample"] = store.stat().st_size // len(frames)
    return results | {"per_second": rates}


def as_text(results: dict[str, Any]) -> str:
    title = (
        f"{results['path']}: {results['samples']} samples at {results['size'][1]}x"
        f"{results['size'][0]}, clips of 8, {results['threads']} threads"
    )
    rows = [[name.capitalize(), f"{rate:,.1f}"] for name, rate in results["per_second"].items()]
    text = Table(title, ["", "Per second"], rows).text()
    if size := results.get("store_bytes_per_sample"):
        text += f"\nA store takes {size / 1e3:.0f} KB a sample, {size * 3600 / 1e9:.2f} GB an hour."
    return text
