"""`look_every`: encoding a few frames of a long video, and every frame near a change of phase.

It is only done on request, since a phase that lasts only a few steps may be missed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.clock import Integers, seconds_of
from spirit.data.sampling import Samples, Sampling
from spirit.evaluation.predictions.scores import best_classes
from spirit.inference.feature_cache import FeatureCache
from spirit.inference.offline import sequence_scores
from spirit.loader import Frames, open_frames
from spirit.models.recogniser import Recogniser

Features = NDArray[np.float32]

# A change that moves as more frames are encoded is followed this often.
ROUNDS = 8


def coarse_step(model: Recogniser, frames: Frames, look_every: float | None = None) -> int:
    """Return how many samples apart the first pass's frames are. By default, none is skipped."""
    if not (look_every and model.skims and frames.video):
        return 1
    return max(round(look_every * model.card.fps), 1)


def skimmed_features(cache: FeatureCache, samples: Samples, step: int) -> Features:
    """Return a feature for each of a video's samples: that of the nearest one that was encoded.

    Each predicted change then lies between two samples that were both encoded.
    """
    source, frames, sampling = samples.source, samples.frames, Sampling.of(cache.model.card)

    def encode(among: Frames, positions: Integers) -> Features:
        chosen = among.select(positions, np.arange(len(positions)))
        times = seconds_of(chosen.numbers, sampling.fps)
        return cache.compute(Samples.of(source, chosen, times, sampling))["feature"]

    seconds = step / sampling.fps
    # The tolerance is short of a whole step, so that no two samples share a keyframe.
    coarse = open_frames(
        source, 1 / seconds, sampling.size, crop=sampling.crop, tolerance=seconds - 0.01
    )
    # A coarse frame stands for the first sample at or after it.
    rows = np.searchsorted(samples.frame_ids, np.asarray(coarse.source_frames))
    rows, positions = np.unique(rows.clip(max=len(frames) - 1), return_index=True)
    features = np.zeros((len(frames), cache.model.feature_width), np.float32)
    features[rows] = encode(coarse, positions)
    return _refined(cache, features, rows, step, partial(encode, frames))


def _refined(
    cache: FeatureCache,
    features: Features,
    coarse_rows: Integers,
    step: int,
    encode: Callable[[Integers], Features],
) -> Features:
    """Encode the samples around each predicted change, ever more densely, until it stays put."""
    has_feature, is_exact = np.zeros((2, len(features)), bool)
    has_feature[coarse_rows] = True
    for spacing, reach in _passes(step):
        is_wanted = np.arange(len(features)) % spacing == 0
        for _ in range(ROUNDS):
            is_near = np.zeros(len(features), bool)
            is_missing = is_wanted & ~is_exact
            for change in _changes(cache, _filled(features, has_feature)):
                if is_missing[max(change - spacing, 0) : change + spacing].any():
                    is_near[max(change - reach, 0) : change + reach] = True
            rows = np.flatnonzero(is_near & is_missing)
            if not len(rows):
                break
            features[rows] = encode(rows)
            has_feature[rows] = is_exact[rows] = True
    return _filled(features, has_feature)


def _passes(step: int) -> list[tuple[int, int]]:
    """Return how far apart each pass's samples are, and how far from a change they reach."""
    if step < 8:
        return [(1, min(step // 2, 2))]
    return [(step // 4, step // 2), (1, max(step // 8, 2))]


def _changes(cache: FeatureCache, features: Features) -> Integers:
    """Return the samples at which any track's prediction changes."""
    model = cache.model
    classes = [
        best_classes(sequence_scores(model, level, features, cache.device))
        for level in model.sequences
    ]
    return np.flatnonzero(np.diff(classes).any(axis=0)) + 1


def _filled(features: Features, has_feature: NDArray[np.bool_]) -> Features:
    known = np.flatnonzero(has_feature)
    midpoints = (known[1:] + known[:-1]) / 2
    return features[known[np.searchsorted(midpoints, np.arange(len(features)))]]
