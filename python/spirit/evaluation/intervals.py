"""95% intervals over videos. benches/interval_coverage.py measures how often they hold."""

from __future__ import annotations

import numpy as np

from spirit.evaluation.metrics import Floats, mean, overall

MIN_VIDEOS = 5
METHOD = "95%, jackknife over videos with Student's t, on the logit scale"


def _half_width(per_video: Floats) -> float | None:
    """Return Student's t times the jackknife's standard error of `overall`."""
    from scipy.special import stdtrit

    held = ~np.isnan(per_video)
    values = np.nan_to_num(per_video[held.any(axis=1)].astype(np.float64))
    held = held[held.any(axis=1)]
    count = len(values)
    if count < MIN_VIDEOS:
        return None
    # Row k is each class's mean without video k, or NaN if no other video holds the class.
    with np.errstate(invalid="ignore"):
        classes = (values.sum(axis=0) - values) / (held.sum(axis=0) - held)
    error = np.sqrt((count - 1) * mean(classes, axis=1).var())
    return float(stdtrit(count - 1, 0.975) * error)


def score_interval(per_video: Floats) -> list[float] | None:
    """[videos, classes] of scores from 0 to 1 -> an interval around `overall`, if there can be one.

    A bootstrap will not do: its resamples lose rare classes, whose scores are low, so that it lies
    above the score. The logit scale keeps the ends within 0 and 1, and reaches further on the side
    of the tail.
    """
    half_width, score = _half_width(per_video), overall(per_video)
    if half_width is None or not 0 < score < 1:
        return None
    logit, reach = np.log(score / (1 - score)), half_width / (score * (1 - score))
    return [float(1 + np.tanh(end / 2)) / 2 for end in (logit - reach, logit + reach)]
