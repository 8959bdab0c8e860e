"""Linear discriminants of phases, from sums that take the same memory for any number of frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from spirit.data.records import UNLABELLED, Integers
from spirit.evaluation.metrics import mean
from spirit.models.sequence.hmm_ensemble.chain import Floats


def running_mean(rows: Floats) -> Floats:
    return np.cumsum(rows, axis=0, dtype=np.float64) / np.arange(1, len(rows) + 1)[:, None]


class Fold:
    """What some videos show of each phase. In a video, each phase counts the same.

    Attributes:
        means: For each video [C, D]: its phases' mean features, or NaN for those that it lacks.
        running: Alike, the means of the running mean of its features.
        scatter: [D, D], around those means, summed over the videos' phases.
    """

    def __init__(self, width: int, classes: int) -> None:
        self.classes = classes
        self.means: list[Floats] = []
        self.running: list[Floats] = []
        self.scatter = np.zeros((width, width))

    def add(self, features: Floats, phases: Integers) -> None:
        means, running = np.full((2, self.classes, features.shape[1]), np.nan, np.float32)
        so_far = running_mean(features)
        for phase in np.unique(phases[phases != UNLABELLED]):
            rows = phases == phase
            means[phase], running[phase] = features[rows].mean(axis=0), so_far[rows].mean(axis=0)
        labels = phases[phases != UNLABELLED]
        residuals = features[phases != UNLABELLED] - means[labels]
        residuals /= np.sqrt(np.bincount(labels)[labels])[:, None]
        self.scatter += residuals.T @ residuals
        self.means.append(means)
        self.running.append(running)


@dataclass(frozen=True)
class Discriminant:
    """`features @ weight + bias` is the evidence for each phase, whose means are about 1 apart.

    Attributes:
        looks: [C, C]: the mean evidence in each phase of the training videos.
        running: [C, C]: alike, that of the running mean.
    """

    weight: Floats
    bias: Floats
    looks: Floats
    running: Floats

    @classmethod
    def of(
        cls, folds: Sequence[Fold], shrinkage: float, others: Sequence[Fold] = ()
    ) -> Discriminant:
        """Fit to `folds`. A phase that they lack is taken from `others`, or else is their mean."""
        means, running = (_by_phase(folds, others, name) for name in ("means", "running"))
        shown = sum(np.isfinite(video[:, 0]).sum() for fold in folds for video in fold.means)
        covariance = np.sum([fold.scatter for fold in folds], axis=0) / shown
        variance = max(covariance.diagonal().mean(), 1e-6)
        covariance[np.diag_indices_from(covariance)] += shrinkage * variance
        centre = means.mean(axis=0)
        weight = linalg.solve(covariance, (means - centre).T, assume_a="pos")
        margins = np.einsum("cd,dc->c", means - centre, weight) / 2
        scale = max(2 * margins.mean(), 1e-6)
        weight /= scale
        bias = -margins / scale - centre @ weight
        return cls(weight, bias, means @ weight + bias, running @ weight + bias)


def _by_phase(folds: Sequence[Fold], others: Sequence[Fold], name: str) -> Floats:
    own, all = (
        mean([video for fold in group for video in getattr(fold, name)], axis=0)
        for group in (folds, [*folds, *others])
    )
    known = np.where(np.isnan(own), all, own).astype(np.float64)
    return np.where(np.isnan(known), mean(known, axis=0), known)


def on_new_videos(members: Sequence[Discriminant], folds: Sequence[Fold]) -> tuple[float, float]:
    """Measure each member on the fold that it left out, less each video's own offset.

    Returns:
        The share of the phases' differences in evidence that carries over, and the variance of a
        phase's mean evidence around that.
    """
    expected, found = [], []
    for member, fold in zip(members, folds, strict=True):
        for means in fold.means:
            if (shown := np.isfinite(means[:, 0])).sum() > 1:
                looks, evidence = member.looks[shown], means[shown] @ member.weight
                expected.append(looks - looks.mean(axis=0))
                found.append(evidence - evidence.mean(axis=0))
    if not expected:
        return np.nan, np.nan
    x, y = np.concatenate(expected), np.concatenate(found)
    share = float(np.clip((x * y).sum() / max((x * x).sum(), 1e-9), 0.1, 1))
    return share, float(np.square(y - share * x).mean())
