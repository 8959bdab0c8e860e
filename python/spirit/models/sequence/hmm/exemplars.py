"""Describing a frame by how well it matches brief stretches of the training videos.

To a backbone that knows nothing of the phases, one phase has several looks. Clipping shows a
clipper, then scissors, and at times no instrument. A linear discriminant of the features only knows
the mean of those looks, which frames of other phases may resemble. One of the matches knows each.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg
from torch import Tensor, nn
from torch.nn.functional import normalize

from spirit.data.records import UNLABELLED, Integers
from spirit.models.sequence.hmm.emissions import shrunk
from spirit.models.sequence.hmm.familiarity import FRAMES_PER_VIEW


class Exemplars(nn.Module):
    """Has as many exemplars as there are features."""

    weight: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width, width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        """Standardised features [..., D] -> standardised matches [..., D]."""
        return (self.matches(features) - self.mean) / self.scale

    def matches(self, features: Tensor) -> Tensor:
        """Count only the matches that are better than average, and give a frame's a length of 1."""
        return normalize((features @ self.weight).relu(), dim=-1)

    def fit(self, videos: Iterable[tuple[Tensor, Integers]], count: int, shrinkage: float) -> None:
        """Take exemplars from `count` videos' standardised features [L, D] and class ids [L].

        Each exemplar becomes a linear discriminant that tells it from all training frames.
        """
        width = len(self.weight)
        products, frames = np.zeros((width, width)), 0
        by_phase: dict[int, list[NDArray[Any]]] = defaultdict(list)
        for video, labels in videos:
            features = video.numpy()
            products += features.T @ features
            frames += len(features)
            phases = np.unique(labels[labels != UNLABELLED]).tolist()
            most = width // (count * len(phases)) + 1
            for phase in phases:
                stretches = _stretches(np.flatnonzero(labels == phase), most)
                by_phase[phase] += [features[rows].mean(axis=0) for rows in stretches]

        # By phase, so that thinning them keeps some of each.
        found = np.stack([mean for phase in sorted(by_phase) for mean in by_phase[phase]])
        exemplars = found[_evenly(len(found), width)].astype(np.float64)
        directions = linalg.solve(shrunk(products / frames, shrinkage), exemplars.T, assume_a="pos")
        lengths = np.sqrt(np.einsum("ed,de->e", exemplars, directions).clip(min=1e-12))
        self.weight.copy_(torch.from_numpy(directions / lengths))


def _stretches(rows: Integers, most: int) -> Iterator[Integers]:
    """Cut a phase's rows into stretches, and yield at most this many of them."""
    # As with the views of `Familiarity`, no picture can be recovered from a stretch's mean.
    stretches = np.array_split(rows, max(len(rows) // FRAMES_PER_VIEW, 1))
    for place in _evenly(len(stretches), min(len(stretches), most)):
        yield stretches[place]


def _evenly(available: int, wanted: int) -> Integers:
    """Return evenly spread places among those available. If they are too few, they repeat."""
    return ((np.arange(wanted) + 0.5) * available / wanted).astype(np.int64)
