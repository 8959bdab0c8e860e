"""One pass over a video for all that want its frames: an ensemble's models, and an overlay."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from spirit.data.sampling import Sampling
from spirit.data.sources.joined import Source
from spirit.data.sources.stores import Job
from spirit.errors import log
from spirit.loader._frames import pack_together
from spirit.storage.files import scratch_folder

Stores = dict[Sampling, Path]
# Frames that are only shown are stored as JPEG.
SHOWN_QUALITY = 90


@contextmanager
def decoded_once(
    source: Source, samplings: Sequence[Sampling], shown: Sampling | None = None
) -> Iterator[Stores]:
    """Yield a temporary store for each sampling, or none if they would not help or do not fit."""
    readers = len(samplings) + (1 if shown else 0)
    if readers < 2:
        yield {}
        return
    qualities: dict[Sampling, int | None] = dict.fromkeys(samplings)
    first = samplings[0].open(source)
    if first.kind != "video":
        yield {}
        return
    if shown:
        qualities.setdefault(shown, SHOWN_QUALITY)
    with scratch_folder() as folder:
        jobs = [
            Job(sampling.open(source) if k else first, folder / f"{k}.frames", quality)
            for k, (sampling, quality) in enumerate(qualities.items())
        ]
        needed = sum(job.bytes for job in jobs)
        if needed > shutil.disk_usage(folder).free / 2:
            log.info(
                "%s: is decoded more than once, since $TMPDIR has no room for %.3g GB of frames",
                source,
                needed / 1e9,
            )
            yield {}
            return
        log.info("Decoding %s", source.name)
        pack_together([(job.frames, job.path, job.quality) for job in jobs])
        yield {sampling: job.path for sampling, job in zip(qualities, jobs, strict=True)}
