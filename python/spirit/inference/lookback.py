"""Clips at uneven offsets, for `data.lookback`.

The loader orders the clips and labels them. Their frames are chosen here, by the loader's rule.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from spirit.data.records import Integers
from spirit.loader import Batch
from spirit.loader._clips import clip_positions


def at_offsets(batch: Batch, numbers: Sequence[Integers], offsets: Sequence[int]) -> Batch:
    """Give an undecoded batch's clips these offsets. `numbers` has each source's frame numbers."""
    clips = [
        clip_positions(numbers[source], batch.frame[k : k + 1], offsets)[0]
        for k, source in enumerate(batch.video)
    ]
    slots = np.stack([batch.video.repeat(len(offsets)), np.concatenate(clips)], axis=1)
    origin, index = np.unique(slots, axis=0, return_inverse=True)
    return replace(batch, origin=origin, index=index.reshape(len(clips), -1))


def sliding_at_offsets(
    batches: Iterable[Batch], numbers: Integers, ends: Integers, offsets: Sequence[int]
) -> Iterator[Batch]:
    """Do the same for a pass over one source in order.

    A batch also lists the frames in its span that later ones need, so that `clip_outputs` keeps
    their tokens and encodes none twice.
    """
    needed = np.unique(clip_positions(numbers, ends, offsets))
    for batch in batches:
        positions = clip_positions(numbers, batch.frame, offsets)
        span = needed[(needed >= positions.min()) & (needed <= positions.max())]
        origin = np.stack([np.zeros_like(span), span], axis=1)
        yield replace(batch, origin=origin, index=np.searchsorted(span, positions))
