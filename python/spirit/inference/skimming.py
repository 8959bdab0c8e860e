"""Phases of a long video: a coarse look at all of it, and then a close one at each change."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spirit.data.clock import Integers, seconds_of
from spirit.data.sampling import Samples, Sampling
from spirit.evaluation.predictions.scores import best_classes
from spirit.inference.feature_cache import FeatureCache
from spirit.inference.offline import sequence_scores
from spirit.loader import Frames, open_frames
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.devices import Device

# A change that moves is followed this often.
ROUNDS = 8


def coarse_step(model: Recogniser, frames: Frames, look_every: float | None = None) -> int:
    """Return how many samples apart the first pass's frames are. By default, none is skipped."""
    if not (look_every and model.skims and frames.video):
        return 1
    return max(round(look_every * model.card.fps), 1)


def skimmed_features(cache: FeatureCache, samples: Samples, step: int) -> NDArray[np.float32]:
    """Return a feature for each of a video's samples: that of the nearest one that was encoded.

    Each predicted change then lies between two samples that were both encoded.
    """
    model, source, frames = cache.model, samples.source, samples.frames
    sampling, sample_frames = Sampling.of(model.card), samples.frame_ids

    def features_of(among: Frames, positions: Integers) -> NDArray[np.float32]:
        chosen = among.select(positions, np.arange(len(positions)))
        times = seconds_of(chosen.numbers, sampling.fps)
        return cache.compute(Samples.of(source, chosen, times, sampling))["feature"]

    seconds = step / sampling.fps
    # Short of a whole step, so that no two looks share a keyframe.
    coarse = open_frames(
        source, 1 / seconds, sampling.size, crop=sampling.crop, tolerance=seconds - 0.01
    )
    # A coarse frame stands for the first sample at or after it.
    rows = np.searchsorted(sample_frames, np.asarray(coarse.source_frames))
    rows, positions = np.unique(rows.clip(max=len(frames) - 1), return_index=True)
    first_looks, look = features_of(coarse, positions), partial(features_of, frames)
    return looked_closely(model, cache.device, len(frames), step, rows, first_looks, look)


def looked_closely(
    model: Recogniser,
    device: Device,
    samples: int,
    step: int,
    rows: Integers,
    first_looks: NDArray[np.float32],
    look: Callable[[Integers], NDArray[np.float32]],
) -> NDArray[np.float32]:
    """Start from the coarse looks at `rows`, and `look` around the changes until they stay put."""
    features = np.zeros((samples, model.feature_width), np.float32)
    is_seen, is_exact = np.zeros((2, samples), bool)
    features[rows], is_seen[rows] = first_looks, True
    # How far apart the looks near a change are, and how far from it they reach.
    levels = [(step // 4, step // 2)] * (step >= 8) + [(1, max(min(step // 2, 2), step // 8))]
    for spacing, reach in levels:
        is_wanted = np.arange(samples) % spacing == 0
        for _ in range(ROUNDS):
            phases = best_classes(sequence_scores(model, _filled(features, is_seen), device))
            is_near, is_lacking = np.zeros(samples, bool), is_wanted & ~is_exact
            for change in np.flatnonzero(np.diff(phases)) + 1:
                if is_lacking[max(change - spacing, 0) : change + spacing].any():
                    is_near[max(change - reach, 0) : change + reach] = True
            if not len(rows := np.flatnonzero(is_near & is_lacking)):
                break
            features[rows], is_seen[rows], is_exact[rows] = look(rows), True, True
    return _filled(features, is_seen)


def _filled(features: NDArray[np.float32], is_seen: NDArray[np.bool_]) -> NDArray[np.float32]:
    seen = np.flatnonzero(is_seen)
    return features[seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, np.arange(len(features)))]]
