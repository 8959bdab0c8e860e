"""A classifier of each second on its own, for tracks whose classes may overlap.

It is fitted in closed form. So a track such as the instruments in view can be added to a model on
fixed features, and the fit still takes seconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import linalg
from torch import Tensor

from spirit.config import options as declared
from spirit.data.records import UNLABELLED
from spirit.models.sequence.base import SequenceModel

# The variance within a class is taken to be at least this share of that of all seconds.
LEAST_VARIANCE = 0.01


class Linear(SequenceModel):
    """For each class, a shrunk linear discriminant between the seconds with it and the others."""

    class Options(declared.Options):
        shrinkage: Annotated[float, Field(gt=0, le=1e6)] = 3
        """Added to the features' covariance, in units of their mean variance."""

    takes_steps = False

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, width, classes)
        self.options = options

    def encode_next(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        return features, ()

    def prepare(self, features: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
        super().prepare(features, targets)
        classes, width = self.classify.weight.shape
        count, counts = 0, np.zeros(classes)
        total, totals, products = (
            np.zeros(width),
            np.zeros((classes, width)),
            np.zeros((width,) * 2),
        )
        for video, labels in zip(features, targets, strict=True):
            is_labelled = labels.reshape(len(labels), -1)[:, 0] != UNLABELLED
            rows = (video[is_labelled] - self.mean.cpu().numpy()) / self.scale.item()
            flags = np.eye(classes)[labels] if labels.ndim == 1 else labels.astype(np.float64)
            count += len(rows)
            counts += flags[is_labelled].sum(axis=0)
            total += rows.sum(axis=0)
            totals += flags[is_labelled].T @ rows
            products += rows.T @ rows

        mean = total / count
        covariance = products / count - np.outer(mean, mean)
        # Each side gets one more second, at the mean, since a class may be in all or in none.
        present = (totals + mean) / (counts + 1)[:, None]
        absent = (total - totals + mean) / (count - counts + 1)[:, None]
        prior = (counts + 1) / (count + 2)
        shrunk = covariance + self.options.shrinkage * np.eye(width)
        directions = linalg.solve(shrunk, (present - absent).T, assume_a="sym").T

        # Along its direction, a class and the rest are two Gaussians with the same variance.
        gap = (directions * (present - absent)).sum(axis=1)
        variance = (directions @ covariance * directions).sum(axis=1)
        within = np.maximum(variance - prior * (1 - prior) * gap**2, LEAST_VARIANCE * variance)
        weight = directions * (gap / within.clip(min=1e-12))[:, None]
        bias = np.log(prior / (1 - prior)) - (weight * (present + absent) / 2).sum(axis=1)
        self.classify.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
