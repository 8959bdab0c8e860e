"""How unlike the training operations a frame is, and so whether it belongs to an operation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from spirit.data.records import UNLABELLED, Integers

VIEWS = 1024
# Each phase of a video gives up to this many views, each the mean of at least so many frames. A
# brief look at the theatre is lost in those, and no picture can be recovered from them.
VIEWS_PER_PHASE, FRAMES_PER_VIEW = 4, 16
MEASURED_FRAMES = 256
# Cosine distances: the usual one if there is no second video to measure it on, and its least.
ASSUMED, LEAST_USUAL = 0.2, 0.1
# A frame is foreign beyond this many usual distances, and beyond this distance.
FOREIGN, LEAST_FOREIGN = 1.85, 0.35
# An operation starts where this many more frames are familiar than foreign, and ends alike.
CONVINCING = 10


class Familiarity(nn.Module):
    """Mean views of the training videos, and how far from them a new operation usually is."""

    views: Tensor
    scene: Tensor
    usual: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("views", torch.zeros(VIEWS, width))
        # 1 for the part of a feature that describes the whole picture.
        self.register_buffer("scene", torch.ones(width))
        self.register_buffer("usual", torch.tensor(ASSUMED))

    @property
    def limit(self) -> Tensor:
        return (FOREIGN * self.usual).clamp(min=LEAST_FOREIGN)

    def forward(self, features: Tensor) -> Tensor:
        """[N, D] -> each frame's distance to the nearest view."""
        return 1 - (normalize(features * self.scene, dim=1) @ self.views.T).amax(dim=1)

    def votes(self, distances: Tensor) -> Tensor:
        """From -1 for a frame that is clearly of an operation, to 1 for one that is foreign."""
        return ((distances / self.limit - 1) / 0.15).clamp(-1, 1)

    def operation_in(self, distances: Tensor) -> slice:
        """Leave out the start and the end that are mostly foreign. That may be everything."""
        votes = self.votes(distances).cpu().double().numpy()
        # A long pause within an operation must not cut off the part before it or after it.
        sums = np.append(0, -votes.cumsum())
        gains = sums - np.minimum.accumulate(sums)
        if not gains.any():
            return slice(0, 0)
        enough = min(gains.max(), CONVINCING) * (1 - 1e-9)
        first = int(sums[: np.argmax(gains >= enough)].argmin())
        last = np.flatnonzero(np.maximum.accumulate(sums[::-1])[::-1] - sums >= enough)[-1]
        return slice(first, int(last + sums[last:].argmax()))

    def fit(self, features: Sequence[NDArray[np.floating]], targets: Sequence[Integers]) -> None:
        found, samples = [], []
        for k, (video, phases) in enumerate(zip(features, targets, strict=True)):
            # In NumPy: torch's aligned blocks would leave a hole in the heap for every video.
            directions = video * self.scene.numpy()
            directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
            labelled = np.flatnonzero(phases != UNLABELLED)
            # Fifty videos are enough to measure the usual distance on.
            if k < 50:
                samples.append(directions[labelled[:: len(labelled) // MEASURED_FRAMES + 1]])
            most = max(min(VIEWS_PER_PHASE, VIEWS // len(features)), 1)
            for phase in np.unique(phases[labelled]).tolist():
                rows = np.flatnonzero(phases == phase)
                for part in np.array_split(rows, np.clip(len(rows) // FRAMES_PER_VIEW, 1, most)):
                    found.append((phase, k, directions[part].mean(axis=0)))
        # By phase, so that thinning them keeps each. If they are too few, they repeat.
        found.sort(key=lambda view: view[:2])
        kept = [found[k] for k in np.linspace(0, len(found) - 1, VIEWS).round().astype(int)]
        self.views = normalize(
            torch.from_numpy(np.stack([view for *_, view in kept])).float(), dim=1
        )
        owners = torch.tensor([k for _, k, _ in kept])
        if len(owners.unique()) > 1:
            distances = [
                (1 - (torch.from_numpy(frames).float() @ self.views[owners != k].T).amax(dim=1))
                .median()
                .item()
                for k, frames in enumerate(samples)
            ]
            self.usual.fill_(max(float(np.median(distances)), LEAST_USUAL))
