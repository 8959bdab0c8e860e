"""A pass over clips in order, in which each frame is encoded once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spirit.config.schema import Runtime
from spirit.loader import Batch, ClipLoader, Frames
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.devices import Arrays, Device, Tensors

# Gives the stored tokens, or else the pixels, of frames [U, 2], each a source and a position in it.
Lookup = Callable[[NDArray[np.int64]], NDArray[Any]]


def _new_frames(batches: Iterable[Batch], lookup: Lookup | None) -> Iterator[tuple[Arrays, Batch]]:
    """Strip each batch of the frames that the one before it had."""
    before: dict[tuple[int, ...], int] = {}
    for batch in batches:
        frames = list(map(tuple, batch.origin.tolist()))
        rows = np.array([before.get(frame, -1) for frame in frames])
        new = rows < 0
        rows[new] = len(before) + np.arange(new.sum())
        before = {frame: row for row, frame in enumerate(frames)}
        content = lookup(batch.origin[new]) if lookup else batch.frames[new]
        yield {"new": content, "rows": rows, "index": batch.index}, batch


def run_clips(
    model: Recogniser, batches: Iterable[Batch], device: Device, lookup: Lookup | None = None
) -> Iterator[tuple[Batch, Tensors]]:
    """Yield the logits, and any feature, for an unshuffled, unaugmented loader's batches."""
    model.eval()
    kept = [*model.head.outputs, "feature"] if model.gives_feature else model.head.outputs
    tokens = None
    for inputs, batch in device.feed(_new_frames(batches, lookup)):
        with torch.no_grad(), device.autocast():
            known = [] if tokens is None else [tokens]
            if len(new := inputs["new"]):
                known.append(new.float() if new.is_floating_point() else model.encode(new))
            tokens = torch.cat(known)[inputs["rows"]]
            outputs = model.decide(tokens, inputs["index"], model.gives_feature)
        yield batch, {name: outputs[name] for name in kept}


def collect(
    model: Recogniser,
    batches: Iterable[Batch],
    device: Device,
    lookup: Lookup | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> dict[str, NDArray[Any]]:
    """Return every clip's outputs, in order. Without clips, nothing."""
    rows: list[Tensors] = []
    for batch, outputs in run_clips(model, batches, device, lookup):
        rows.append({k: v.float().to("cpu", non_blocking=True) for k, v in outputs.items()})
        advance(len(batch.frame))
    device.wait()
    return (
        {name: torch.cat([row[name] for row in rows]).numpy() for name in rows[0]} if rows else {}
    )


def encode_frames(
    model: Recogniser, frames: Frames, device: Device, runtime: Runtime
) -> Iterator[torch.Tensor]:
    """Yield the tokens of all frames, in order and a batch at a time."""
    model.eval()
    loader = ClipLoader([frames], 1, batch_size=runtime.eval_batch_size, threads=runtime.threads)
    for inputs, _ in device.feed(({"pixels": b.frames[b.index[:, 0]]}, None) for b in loader):
        with torch.no_grad(), device.autocast():
            tokens = model.encode(inputs["pixels"])
        yield tokens
