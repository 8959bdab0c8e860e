"""Hidden Markov models that each leave out some training videos, and whose chances are averaged.

Where the members disagree, the mean is unsure. `forward` uses a whole recording, and `step` its
past alone. M is the number of members.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from spirit.config import options as declared
from spirit.data.course import Course
from spirit.models.sequence import markov_chain
from spirit.models.sequence.base import SequenceModel
from spirit.models.sequence.hmm_ensemble import chain
from spirit.models.sequence.hmm_ensemble.discriminant import (
    Discriminant,
    Fold,
    on_new_videos,
    running_mean,
)
from spirit.models.sequence.hmm_ensemble.familiarity import Familiarity
from spirit.study.doubts import strangeness

FOLDS = 5
# Each fold has two members, which take these shares of the running mean from their evidence. That
# removes much of what differs between patients, but makes any start look like the first phase.
RUNNING_SHARES = (0.1, 0.6)
# Tissue differs between patients more than between phases, so it counts less than instruments.
SCENE_SCALE = 0.1
# A recording's evidence is corrected by this share of its offset from what its phases should
# give, and decoded again this often.
OFFSET_SHARE, CORRECTIONS = 0.8, 2
# Without a second training video: the share of the evidence that carries over, and its variance.
ASSUMED = 0.65, 0.03
LEAST_VARIANCE = 0.004
NEVER = -1e4
# The members share most of their videos, and so agree more often than they are right.
TEMPERATURE = 1.3
LEAST_TRUST = 0.1


class HMMEnsemble(SequenceModel):
    class Options(declared.Options):
        shrinkage: Annotated[float, Field(gt=0, le=1e6)] = 3
        """Added to the features' covariance, in units of their mean variance."""
        evidence_weight: Annotated[float, Field(gt=0, le=100)] | None = None
        """How much one sample counts against the chain. By default it is learnt."""

    causal = False
    streams = True
    needs_one_class = True
    takes_steps = False
    gives_log_chances = True
    decodes_on_host = True
    skims = True
    weight: Tensor
    bias: Tensor
    running_share: Tensor
    usual_running: Tensor
    looks: Tensor
    share: Tensor
    unseen: Tensor
    start: Tensor
    moves: Tensor
    evidence_weight: Tensor
    usual_length: Tensor

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, 1, classes)
        del self.classify
        self.options = options
        self.familiarity = Familiarity(width)
        members, states = FOLDS * len(RUNNING_SHARES), classes * chain.STATES
        shapes = {
            "weight": (width, members * classes),
            "bias": (members, classes),
            "running_share": (members, 1),
            "usual_running": (members, classes),
            # The evidence that a new operation should give in each phase.
            "looks": (members, classes, classes),
            # Each member's part in the mean. With few videos, some have none.
            "share": (members, 1),
            # 1 for the phases that no training video shows.
            "unseen": (classes,),
            "start": (states,),
            "moves": (states, states),
            "evidence_weight": (),
            "usual_length": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    def _evidence(self, features: Tensor) -> Tensor:
        """[N, D] -> [N, M, C]."""
        return ((features - self.mean) @ self.weight).unflatten(1, self.bias.shape) + self.bias

    def _tempered(self, chances: Tensor, distance: Tensor) -> Tensor:
        """Be less sure, above all of a recording that is far from the training videos."""
        trust = (1 - strangeness(distance / self.familiarity.usual)).clamp(min=LEAST_TRUST)
        chances = chances.clamp(min=0) ** (1 / TEMPERATURE)
        chances = chances / chances.sum(dim=1, keepdim=True)
        even = (1 - self.unseen) / (1 - self.unseen).sum()
        return (trust * chances + (1 - trust) * even).log().clamp(min=NEVER)

    # A whole recording.

    @torch.no_grad()
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        logits = features.new_full((*features.shape[:2], len(self.unseen)), NEVER)
        for video, length, rows in zip(features, lengths.tolist(), logits, strict=True):
            distances = self.familiarity(video[:length])
            inside = self.familiarity.operation_in(distances)
            if inside.start < inside.stop:
                is_familiar = distances[inside] < self.familiarity.limit
                chances = self._decode(self._evidence(video[inside]), is_familiar)
                rows[inside] = self._tempered(chances, distances[inside].median())
        return logits

    def _decode(self, all_evidence: Tensor, is_familiar: Tensor) -> Tensor:
        """[L, M, C] -> [L, C]. A foreign frame within an operation is no evidence of anything."""

        def exact(tensor: Tensor) -> NDArray[np.float64]:
            return tensor.cpu().double().numpy()

        used, rows = self.share[:, 0] > 0, is_familiar.cpu().numpy()
        own = exact(all_evidence[is_familiar][:, used])
        drift = running_mean(own.reshape(len(own), -1)).reshape(own.shape)
        own -= exact(self.running_share[used]) * (drift - exact(self.usual_running[used]))
        evidence, offset = np.zeros((len(rows), *own.shape[1:])), 0.0
        for _ in range(1 + CORRECTIONS):
            evidence[rows] = self.evidence_weight.item() * (own - OFFSET_SHARE * offset)
            evidence[..., exact(self.unseen) > 0] = NEVER
            chances = chain.chances(evidence, exact(self.start), exact(self.moves))
            time_in = chances[rows].mean(axis=0)
            offset = own.mean(axis=0) - np.einsum("mp,mpc->mc", time_in, exact(self.looks[used]))
        return torch.from_numpy(chances.mean(axis=1)).to(all_evidence)

    def unfamiliarity(self, features: Tensor) -> float:
        distances = self.familiarity(features)
        inside = distances[self.familiarity.operation_in(distances)]
        return ((inside if len(inside) else distances).median() / self.familiarity.usual).item()

    # One sample after another.

    def step(self, feature: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Take one more sample [B, D].

        The state is the samples that counted [B, 1, 1]; their mean evidence, and its summed
        offset [B, M, C]; the next sample's chances [B, M, S]; the frames' votes on being out of
        the operation, and their mean distance [B, 1].
        """
        evidence, distance = self._evidence(feature), self.familiarity(feature)[:, None]
        if state is None:
            zeros = torch.zeros_like(evidence)
            start = self.start.expand(*zeros.shape[:2], -1)
            state = zeros[:, :1, :1], zeros, zeros, start, torch.zeros_like(distance), distance
        seen, mean, offset, expected, votes, mean_distance = state
        # Once the operation is under way, a brief look outside does not end it.
        votes = (votes + self.familiarity.votes(distance)).clamp(max=2)
        votes = torch.maximum(votes, -self.usual_length / 5)
        is_inside = votes <= 0
        counts = (is_inside & (distance < self.familiarity.limit))[:, :, None].float()
        has_started, seen = seen > 0, seen + counts
        rate = torch.where(has_started, counts / seen.clamp(min=1), 1)
        mean = mean + rate * (evidence - mean)
        mean_distance = mean_distance + rate[:, 0] * (distance - mean_distance)

        own = evidence - self.running_share * (mean - self.usual_running)
        # Early on, little is known of the offset.
        corrected = own - OFFSET_SHARE * offset / (seen + 2 * self.usual_length)
        weighed = (counts * self.evidence_weight * corrected + NEVER * self.unseen).flatten(0, 1)
        before = torch.where(has_started, expected, self.start).flatten(0, 1)
        chances = markov_chain.phase_logits(before, weighed).softmax(dim=1).view_as(own)
        expected = markov_chain.advance(before, weighed, self.moves).unflatten(0, own.shape[:2])
        offset = offset + counts * (own - (chances[..., None] * self.looks).sum(dim=2))
        logits = self._tempered((self.share * chances).sum(dim=1), mean_distance)
        state = seen, mean, offset, expected, votes, mean_distance
        return torch.where(is_inside, logits, NEVER), state

    # Fitting.

    def prepare(self, features: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
        """Fit the whole model, on the CPU, with one video in memory at a time."""
        device = self.mean.device
        self.cpu()
        scales = self._standardise(features)
        self.familiarity.fit(features, targets)
        course = Course.of(targets, classes := len(self.unseen))
        folds = [Fold(len(scales), classes) for _ in range(min(FOLDS, len(features)))]
        for k, (video, phases) in enumerate(zip(features, targets, strict=True)):
            folds[k % len(folds)].add((video - self.mean.numpy()) * scales, phases)
        members = [
            Discriminant.of(
                [other for other in folds if other is not fold] or folds,
                self.options.shrinkage,
                others=[fold],
            )
            for fold in folds
        ]
        carried, variance = on_new_videos(members, folds)
        if len(folds) == 1 or np.isnan(carried):
            carried, variance = ASSUMED
        # Neighbouring samples repeat each other. So it is a stretch of the usual length that gets
        # the weight which Gaussian evidence of this mean and variance deserves.
        weight = 2 * carried / max(variance, LEAST_VARIANCE) / course.usual_length
        start, moves = chain.chain_of(course)
        fitted = self._members(members, scales, carried) | {
            "unseen": np.equal(course.shown, 0),
            "start": start,
            "moves": moves,
            "evidence_weight": self.options.evidence_weight or weight,
            "usual_length": course.usual_length,
        }
        for name, values in fitted.items():
            buffer = self.get_buffer(name)
            buffer.copy_(torch.tensor(np.asarray(values, np.float64)).reshape(buffer.shape))
        self.to(device)

    def _standardise(self, features: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        """Find the mean, and return what scales the instruments' and the scene's features."""
        sums = np.zeros((2, len(self.mean)))
        for video in features:
            sums += video.sum(axis=0, dtype=np.float64), np.square(video, dtype=np.float64).sum(0)
        mean, mean_square = sums / sum(map(len, features))
        self.mean.copy_(torch.from_numpy(mean))
        variances, split = np.maximum(mean_square - mean**2, 1e-12), self.instrument_width
        scales = np.full(len(mean), variances[split:].mean() ** -0.5, np.float32)
        if split:
            scales[:split] = variances[:split].mean() ** -0.5
            scales[split:] *= SCENE_SCALE
            self.familiarity.scene[:split] = 0
        return scales

    def _members(
        self, folds: Sequence[Discriminant], scales: NDArray[np.float32], carried: float
    ) -> dict[str, Any]:
        members = [(folds[k % len(folds)], r) for k in range(FOLDS) for r in RUNNING_SHARES]
        count = len(folds) * len(RUNNING_SHARES)
        return {
            "weight": np.hstack([scales[:, None] * fold.weight for fold, _ in members]),
            "bias": [fold.bias for fold, _ in members],
            "running_share": [share for _, share in members],
            "usual_running": [fold.running.mean(axis=0) for fold, _ in members],
            "looks": [
                carried * (fold.looks - share * (fold.running - fold.running.mean(axis=0)))
                for fold, share in members
            ],
            "share": (np.arange(len(members)) < count) / count,
        }
