"""The hidden Markov models as weights files of versions 2 and 3 hold them.

They are never fitted. They are here so that a stored model keeps its predictions, and their
constants must not change. Shapes are as in `model.py`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from spirit.config import options as declared
from spirit.models.sequence.base import SequenceModel
from spirit.models.sequence.hmm import chain
from spirit.models.sequence.hmm.familiarity import NEVER, Familiarity


class StoredOnline(SequenceModel):
    """`hmm`: a linear classifier of each feature beside its change from the running mean."""

    class Options(declared.Options):
        running_mean: bool
        states: int
        penalty: float
        evidence_weight: float | None

    start: Tensor
    moves: Tensor
    evidence_weight: Tensor

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, 2 * width if options.running_mean else width, classes)
        self.options = options
        self.register_buffer("start", torch.ones(classes * options.states))
        self.register_buffer("moves", torch.ones(len(self.start), len(self.start)))
        self.register_buffer("evidence_weight", torch.ones(()))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.advance(features, None)[0]

    def advance(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The state is the samples' count [B, 1, 1] and mean [B, 1, D], and the prior [B, S]."""
        if state is None:
            zeros = torch.zeros_like(features[:, :1])
            state = zeros[..., :1], zeros, self.start.expand(len(features), -1)
        emissions, count, mean = self._emissions(features, *state[:2])
        prior, posteriors = state[2], []
        for emission in emissions.unbind(dim=1):
            posteriors.append(chain.update(prior, emission))
            prior = chain.advance(posteriors[-1], self.moves)
        return self._logits(torch.stack(posteriors, dim=1)), (count, mean, prior)

    def _emissions(self, features: Tensor, count: Tensor, mean: Tensor) -> tuple[Tensor, ...]:
        inputs = (features - self.mean) / self.scale
        counts = count + torch.ones_like(inputs[..., :1]).cumsum(dim=1)
        means = mean + (inputs - mean).cumsum(dim=1) / counts
        if self.options.running_mean:
            inputs = torch.cat([inputs - means, 0.3 * inputs], dim=-1)
        evidence = self.evidence_weight * self.classify(inputs)
        return _for_each_state(evidence, self.options.states), counts[:, -1:], means[:, -1:]

    def _logits(self, posteriors: Tensor) -> Tensor:
        return chain.by_phase(posteriors, self.classify.out_features).log().clamp(min=NEVER)


class StoredOffline(StoredOnline):
    """`hmm-offline`: the same emissions, decoded in both directions."""

    causal = False

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        zero = features.new_zeros(())
        emissions, _, _ = self._emissions(features, zero, zero)
        is_real = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        by_sample = (emissions * is_real[..., None]).transpose(0, 1)
        posteriors = chain.forward_backward(by_sample, self.start, self.moves)
        return self._logits(posteriors.transpose(0, 1))


class StoredEnsemble(SequenceModel):
    """`hmm-ensemble`: ten discriminants, whose evidence is corrected by what has been decoded."""

    class Options(declared.Options):
        shrinkage: float
        evidence_weight: float | None

    MEMBERS, STATES, OFFSET_SHARE, PASSES, TEMPERATURE = 10, 4, 0.8, 3, 1.3
    causal = False
    streams = True
    gives_log_probabilities = True
    skims = True
    weight: Tensor
    bias: Tensor
    running_share: Tensor
    usual_running: Tensor
    looks: Tensor  # The mean evidence in each training phase. Stored weights fix this name.
    share: Tensor
    unseen: Tensor
    start: Tensor
    moves: Tensor
    evidence_weight: Tensor
    usual_length: Tensor

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, 1, classes)
        del self.classify
        self.familiarity = Familiarity(width)
        members, states = self.MEMBERS, classes * self.STATES
        shapes = {
            "weight": (width, members * classes),
            "bias": (members, classes),
            "running_share": (members, 1),
            "usual_running": (members, classes),
            # The evidence that each phase is expected to give.
            "looks": (members, classes, classes),
            # Each member's part in the mean. With few videos, some have none.
            "share": (members, 1),
            "unseen": (classes,),
            "start": (states,),
            "moves": (states, states),
            "evidence_weight": (),
            "usual_length": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    @torch.no_grad()
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        logits = features.new_full((*features.shape[:2], len(self.unseen)), NEVER)
        for video, length, rows in zip(features, lengths.tolist(), logits, strict=True):
            distances = self.familiarity(video[:length])
            inside = self.familiarity.operation_in(distances)
            if inside.start < inside.stop:
                is_familiar = distances[inside] < self.familiarity.limit
                posteriors = self._decode(self._evidence(video[inside]), is_familiar)
                rows[inside] = self._logits(posteriors, distances[inside].median())
        return logits

    def _decode(self, all_evidence: Tensor, is_familiar: Tensor) -> Tensor:
        """Evidence [L, M, C] -> posteriors [L, C]."""
        evidence = all_evidence[is_familiar].double()
        means = evidence.cumsum(dim=0) / torch.ones_like(evidence).cumsum(dim=0)
        evidence -= self.running_share * (means - self.usual_running)
        start, moves = self.start.cpu().double(), self.moves.cpu().double()
        emissions, offset = torch.zeros_like(all_evidence).double(), evidence.new_zeros(())
        for _ in range(self.PASSES):
            emissions[is_familiar] = self.evidence_weight * (evidence - self.OFFSET_SHARE * offset)
            emissions[..., self.unseen > 0] = NEVER
            states = chain.forward_backward(
                _for_each_state(emissions, self.STATES).cpu(), start, moves
            )
            posteriors = chain.by_phase(states, len(self.unseen)).to(evidence.device)
            expected = (posteriors[is_familiar].mean(dim=0)[..., None] * self.looks).sum(dim=1)
            offset = evidence.mean(dim=0) - expected
        return (self.share * posteriors).sum(dim=1).float()

    def advance(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        logits = []
        for feature in features.unbind(dim=1):
            row, state = self._next(feature, state)
            logits.append(row)
        return torch.stack(logits, dim=1), state

    def _next(self, feature: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Take one more sample [B, D].

        The state is the samples that counted [B, 1, 1]; their mean evidence and its summed offset
        [B, M, C]; the prior [B, M, S]; and the frames' votes and mean distance [B, 1].
        """
        evidence, distance = self._evidence(feature), self.familiarity(feature)[:, None]
        if state is None:
            zeros = torch.zeros_like(evidence)
            start = self.start.expand(*zeros.shape[:2], -1)
            state = zeros[:, :1, :1], zeros, zeros, start, torch.zeros_like(distance), distance
        count, mean, offset, prior, votes, mean_distance = state
        is_inside, votes = self.familiarity.follow(distance, votes, self.usual_length)
        counted = (is_inside & (distance < self.familiarity.limit))[:, :, None].float()
        has_begun, count = count > 0, count + counted
        rate = torch.where(has_begun, counted / count.clamp(min=1), 1)
        mean = mean + rate * (evidence - mean)
        mean_distance = mean_distance + rate[:, 0] * (distance - mean_distance)

        evidence = evidence - self.running_share * (mean - self.usual_running)
        corrected = evidence - self.OFFSET_SHARE * offset / (count + 2 * self.usual_length)
        emission = counted * self.evidence_weight * corrected + NEVER * self.unseen
        prior = torch.where(has_begun, prior, self.start)
        states = chain.update(prior, _for_each_state(emission, self.STATES))
        posteriors = chain.by_phase(states, len(self.unseen))
        offset = offset + counted * (evidence - (posteriors[..., None] * self.looks).sum(dim=2))
        logits = self._logits((self.share * posteriors).sum(dim=1), mean_distance)
        state = count, mean, offset, chain.advance(states, self.moves), votes, mean_distance
        return torch.where(is_inside, logits, NEVER), state

    def unfamiliarity(self, features: Tensor) -> float:
        return self.familiarity.of_recording(self.familiarity(features))

    def _evidence(self, features: Tensor) -> Tensor:
        """[N, D] -> [N, M, C]."""
        return ((features - self.mean) @ self.weight).unflatten(1, self.bias.shape) + self.bias

    def _logits(self, posteriors: Tensor, distance: Tensor) -> Tensor:
        return self.familiarity.tempered(posteriors, self.TEMPERATURE, distance, 1 - self.unseen)


def _for_each_state(evidence: Tensor, states: int) -> Tensor:
    """Give each of a phase's states its evidence: [..., C] -> [..., S]."""
    return evidence[..., None].expand(*evidence.shape, states).flatten(-2)


STORED_MODELS: dict[str, type[SequenceModel]] = {
    "hmm": StoredOnline,
    "hmm-offline": StoredOffline,
    "hmm-ensemble": StoredEnsemble,
}
