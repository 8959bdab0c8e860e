"""How unlike the training operations a frame is, and so whether it belongs to an operation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from spirit.data.records import UNLABELLED, Integers
from spirit.models.sequence.hmm.strangeness import strangeness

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
# However strange a recording is, its posteriors keep this share of its scores.
LEAST_TRUST = 0.1
# The logit of a score of 0.
NEVER = -1e4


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
        """[..., D] -> each frame's distance to the nearest view."""
        return 1 - (normalize(features * self.scene, dim=-1) @ self.views.T).amax(dim=-1)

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

    def follow(self, distances: Tensor, votes: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Tell from the past alone which of the next frames [B, L] are within the operation.

        Args:
            votes: [B, 1]: the sum of the earlier frames' votes.
            length: Of a usual phase. Once the operation is under way, it takes a fifth of that
                outside the body to end it.

        Returns:
            Flags [B, L], and the sum of the votes after these frames.
        """
        sums, lowest = [], -length / 5
        for vote in self.votes(distances).split(1, dim=1):
            votes = torch.maximum((votes + vote).clamp(max=2), lowest)
            sums.append(votes)
        return torch.cat(sums, dim=1) <= 0, votes

    def of_recording(self, distances: Tensor) -> float:
        """Return `Scores.unfamiliarity`: the operation's median distance, over the usual one."""
        inside = distances[self.operation_in(distances)]
        return ((inside if len(inside) else distances).median() / self.usual).item()

    def tempered(
        self, posteriors: Tensor, temperature: Tensor | float, distance: Tensor, is_seen: Tensor
    ) -> Tensor:
        """Flatten posteriors [..., C], above all a strange recording's, and return logarithms.

        Args:
            distance: The recording's typical distance from the training videos.
            is_seen: [C]: 1 for the phases that the training videos show, and otherwise 0.
        """
        trust = (1 - strangeness(distance / self.usual)).clamp(min=LEAST_TRUST)
        scores = posteriors.clamp(min=0) ** (1 / temperature)
        scores = scores / scores.sum(dim=-1, keepdim=True)
        return (trust * scores + (1 - trust) * is_seen / is_seen.sum()).log().clamp(min=NEVER)

    def fit(
        self,
        features: Sequence[NDArray[np.floating]],
        targets: Sequence[Integers],
        instrument_width: int,
    ) -> None:
        """Store views of the labelled frames, and measure each video against the others' views."""
        self.scene[:instrument_width] = 0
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
        views = [found[k] for k in np.linspace(0, len(found) - 1, VIEWS).round().astype(int)]
        self.views = normalize(
            torch.from_numpy(np.stack([view for *_, view in views])).float(), dim=1
        )
        owners = torch.tensor([k for _, k, _ in views])
        if len(owners.unique()) > 1:
            distances = [
                (1 - (torch.from_numpy(frames).float() @ self.views[owners != k].T).amax(dim=1))
                .median()
                .item()
                for k, frames in enumerate(samples)
            ]
            self.usual.fill_(max(float(np.median(distances)), LEAST_USUAL))
