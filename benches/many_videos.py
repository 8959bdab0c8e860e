"""Time and memory for 100,000 lazy videos: `python benches/many_videos.py VIDEO [CLIPS]`.

VIDEO stands for each of them. Then CLIPS random clips are read, each from another.
"""

import itertools
import sys
import time

import psutil
from spirit.loader import ClipLoader, open_frames

VIDEOS, BATCH = 100_000, 16


def report(what: str, started: float) -> None:
    megabytes = psutil.Process().memory_info().rss / 1e6
    print(f"{what}: {time.process_time() - started:.1f} CPU-seconds so far, {megabytes:.0f} MB")


if __name__ == "__main__":
    report("imported", started := time.process_time())
    sources = [open_frames(sys.argv[1], "native", (32, 32), lazy=True) for _ in range(VIDEOS)]
    report("opened", started)
    labels = [{"kind": k % 400} for k in range(VIDEOS)]
    batches = iter(ClipLoader(sources, 16, 3, BATCH, True, per_source=1, labels=labels))
    next(batches)
    report("first batch", started)
    clips = int(sys.argv[2]) if len(sys.argv) > 2 else 160
    for half in (1, 2):
        sum(1 for _ in itertools.islice(batches, clips // BATCH // 2))
        report(f"{half * clips // 2} clips", started)
