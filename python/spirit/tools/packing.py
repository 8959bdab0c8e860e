"""`spirit data pack`: decoding a dataset, or one recording, into frame stores."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from spirit.config.settings import for_dataset, refuse_unused
from spirit.data.named_dataset import config_for, is_dataset
from spirit.data.recordings import pack_dataset
from spirit.data.sampling import Sampling
from spirit.data.sources import stores
from spirit.errors import InputError
from spirit.loader import Frames, open_frames


def pack(
    source: Path,
    format: str | None = None,
    out: Path | None = None,
    fps: float | None = None,
    size: tuple[int, int] | None = None,
    quality: int | None = None,
    overrides: Sequence[str] = (),
) -> list[Frames]:
    """Decode frames into stores, and return those.

    Args:
        source: A config, or a dataset with its `format`, whose stores go into the cache. With
            `out`, it is one video or folder of frames.
        format: The dataset's layout.
        out: The store to write for one recording.
        fps: Samples per second.
        size: The frames' height and width.
        quality: Store the frames as JPEG of this quality, which is lossy.
        overrides: Settings, each as `KEY=VALUE`.
    """
    if out and format:
        raise InputError(
            "--out is for one recording, and --format for a dataset, which is packed into the "
            "cache. Leave one of them out"
        )
    if out:
        refuse_unused(overrides, ["data.crop"], "`spirit data pack --out`")
        crop = Sampling.of(for_dataset(source, "table", overrides).data).crop if overrides else None
        frames = open_frames(source, fps, size or ..., crop=crop)
        return stores.pack([stores.Job(frames, out, quality)])
    if not format and source.is_file() and is_dataset(source):
        raise InputError(f"{source}: name the store to write, as in --out {source.stem}.frames")
    refuse_unused(overrides, ["data", "cache", "runtime.threads"], "`spirit data pack`")
    given = {"data.fps": fps, "data.size": size and list(size), "cache.quality": quality}
    settings = [*overrides, *(f"{key}={value}" for key, value in given.items() if value)]
    return pack_dataset(config_for(source, format, settings))
