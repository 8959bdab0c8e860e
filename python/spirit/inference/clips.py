"""One pass of a model over a recording's clips, in order. It reads each frame once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spirit.config.schema import Runtime
from spirit.data.labels.clock import Integers, Seconds, samples_at
from spirit.inference.lookback import sliding_at_offsets
from spirit.loader import Batch, ClipLoader, Frames
from spirit.models.recogniser import Recogniser
from spirit.progress import progress
from spirit.training.runtime.devices import Arrays, Device, Tensors
from spirit.training.runtime.processes import ALONE, Processes

# An array with a row for each clip, for each level of labels, and perhaps for `feature`.
Levels = dict[str, NDArray[np.float32]]
# Takes positions among a recording's frames, and returns their tokens or their pixels.
Reader = Callable[[Integers], NDArray[Any]]
# A head with very many classes gets smaller batches, which keep it within this much memory.
HEAD_BYTES = 2 << 30


def clip_outputs(
    model: Recogniser,
    frames: Frames,
    seconds: Seconds,
    device: Device,
    runtime: Runtime,
    processes: Processes = ALONE,
    tokens: Reader | None = None,
) -> Levels:
    """Run the clips that end at `seconds`, each in one process. `tokens` stand in for frames."""
    card, ends = model.card, samples_at(seconds, model.card.fps)
    read = tokens
    if card.lookback and not tokens:
        read = partial(frames.read, threads=runtime.threads)
    batches: Iterable[Batch] = ClipLoader(
        [frames],
        card.clip_len,
        card.stride,
        _clips_per_batch(model, runtime),
        ends=[ends],
        threads=runtime.threads,
        rank=processes.rank,
        world_size=processes.count,
        decode=read is None,
    )
    if card.lookback:
        batches = sliding_at_offsets(batches, frames.numbers, ends, card.offsets)
    rows: list[Tensors] = []
    title = "Video" if frames.kind == "store" else frames.path.name
    with progress(title, len(seconds) // processes.count) as advance:
        for batch, outputs in _run_batches(model, batches, device, read):
            rows.append({k: v.float().to("cpu", non_blocking=True) for k, v in outputs.items()})
            advance(len(batch.frame))
    device.wait()
    # A process gets no clips if there are fewer clips than processes.
    own = [{k: torch.cat([row[k] for row in rows]).numpy() for k in rows[0]}] if rows else []
    shares = [share for theirs in processes.gather(own) for share in theirs]
    return {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}


def _run_batches(
    model: Recogniser, batches: Iterable[Batch], device: Device, read: Reader | None
) -> Iterator[tuple[Batch, Tensors]]:
    """Yield each batch's logits, and any feature. Frames that two batches share are reused."""
    model.eval()
    names = [*model.head.outputs, "feature"] if model.gives_feature else model.head.outputs
    tokens = None
    for inputs, batch in device.feed(_new_frames(batches, read)):
        with torch.no_grad(), device.autocast():
            known = [] if tokens is None else [tokens]
            if len(new := inputs["new"]):
                known.append(new.float() if new.is_floating_point() else model.encode(new))
            tokens = torch.cat(known)[inputs["rows"]]
            outputs = model.run_head(tokens, inputs["index"], model.gives_feature)
        yield batch, {name: outputs[name] for name in names}


def _new_frames(batches: Iterable[Batch], read: Reader | None) -> Iterator[tuple[Arrays, Batch]]:
    """Strip each batch of the frames that the one before it had.

    `rows` finds each of a batch's frames among those of the batch before, followed by the `new`.
    """
    before: dict[int, int] = {}
    for batch in batches:
        positions = batch.origin[:, 1]
        rows = np.array([before.get(position, -1) for position in positions.tolist()])
        is_new = rows < 0
        rows[is_new] = len(before) + np.arange(is_new.sum())
        before = {position: row for row, position in enumerate(positions.tolist())}
        if not is_new.any():
            new = np.empty(0, np.uint8)
        else:
            new = read(positions[is_new]) if read else batch.frames[is_new]
        yield {"new": new, "rows": rows, "index": batch.index}, batch


def _clips_per_batch(model: Recogniser, runtime: Runtime) -> int:
    clips = runtime.eval_batch_size
    if model.backbone.sees_clips:
        # It runs every frame of every clip.
        clips //= 4
    head = model.head
    if per_clip := head.bytes_per_clip(head.context.classes, head.options, training=False):
        clips = min(clips, HEAD_BYTES // per_clip)
    return max(clips, 1)
