"""Hidden Markov models of phases, for a few labelled operations. See docs/guides/poor-results.md.

A linear classifier gives each second's evidence for each phase, and a Markov chain of the training
videos' order and lengths of phases joins the seconds. Neither takes gradient steps in the loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from spirit.config import options as declared
from spirit.data.records import UNLABELLED, Integers
from spirit.errors import log
from spirit.models.sequence import markov_chain
from spirit.models.sequence.base import SequenceModel
from spirit.models.sequence.logistic import fit_logistic

# The classifier sees a feature itself at this scale, beside its change from the video's mean.
# So it leans on the change, which leaves out what differs between patients and cameras.
PLAIN_SCALE = 0.3
# Seconds of each phase of each video that the classifier is fitted to. Neighbours add little.
SECONDS_PER_PHASE = 128
# With many videos and phases it is fewer, so that all together fit in memory.
MOST_SECONDS = 60_000
# The evidence's weight is one of these: the best on training videos that are held out in turn.
EVIDENCE_WEIGHTS = 2 ** torch.arange(-8, 4.5, 0.5)
HELD_OUT_FOLDS, SCORED_PER_FOLD = 5, 8


def _balanced_shares(videos: Sequence[Integers]) -> Tensor:
    """Weigh labels so that each phase counts the same, and within it each video that shows it."""
    showing = np.bincount(np.concatenate([np.unique(phases) for phases in videos]))
    shares = np.concatenate([1 / (np.bincount(ids)[ids] * showing[ids]) for ids in videos])
    return torch.from_numpy(shares / shares.sum()).float()


def _evenly_spaced(phases: Integers, most: int) -> Integers:
    """Return up to `most` seconds of each phase of a video."""
    chosen = []
    for phase in np.unique(phases[phases != UNLABELLED]):
        seconds = np.flatnonzero(phases == phase)
        places = np.linspace(0, len(seconds) - 1, min(len(seconds), most))
        chosen.append(seconds[places.round().astype(int)])
    return np.concatenate(chosen)


class OnlineHMM(SequenceModel):
    """Gives each phase's chance from the video so far."""

    class Options(declared.Options):
        running_mean: bool = True
        """Also classify each feature less the mean of its video so far."""
        states: Annotated[int, Field(ge=1, le=16)] = 3
        """States per phase. More of them hold a phase closer to its usual length."""
        penalty: Annotated[float, Field(gt=0)] = 0.01
        """On the classifier's squared weights, times the features' width, per training video."""
        evidence_weight: Annotated[float, Field(gt=0, le=1000)] | None = None
        """How much one second counts against the chain. By default it is learnt."""

    needs_one_class = True
    takes_steps = False
    start: Tensor
    moves: Tensor
    evidence_weight: Tensor

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, 2 * width if options.running_mean else width, classes)
        self.options = options
        self.classes = classes
        self.register_buffer("start", torch.ones(classes * options.states))
        self.register_buffer("moves", torch.ones(len(self.start), len(self.start)))
        self.register_buffer("evidence_weight", torch.ones(()))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        evidence = self.evidence_weight * self.classify(self._inputs(features))
        is_real = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        return self._decode(evidence * is_real[:, :, None], self.start, self.moves)

    def step(self, feature: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The state is the seconds seen [B, 1], their mean [B, D], and the next's chances [B, S].

        A state of zeros stands for a video's start, as None does.
        """
        feature = (feature - self.mean) / self.scale
        if state is None:
            state = torch.zeros_like(feature[:, :1]), torch.zeros_like(feature), self.start
        seen, mean, expected = state
        expected = torch.where(seen > 0, expected, self.start)
        mean = mean + (feature - mean) / (seen + 1)
        evidence = self.evidence_weight * self.classify(self._beside_change(feature, mean))
        state = seen + 1, mean, markov_chain.advance(expected, evidence, self.moves)
        return markov_chain.phase_logits(expected, evidence), state

    def _inputs(self, features: Tensor) -> Tensor:
        """Whole videos [B, L, D] -> what the classifier sees of each second."""
        features = (features - self.mean) / self.scale
        seen = torch.arange(1, features.shape[1] + 1, device=features.device)
        return self._beside_change(features, features.cumsum(dim=1) / seen[:, None])

    def _inputs_at(self, video: NDArray[Any], seconds: Integers) -> Tensor:
        """Some rows of `_inputs`. In torch, each whole video would leave holes in the heap."""
        features = (video - self.mean.numpy()) / self.scale.numpy()
        sums = np.cumsum(features, axis=0, dtype=np.float64)[seconds].astype(np.float32)
        means = torch.from_numpy(sums) / torch.from_numpy(seconds + 1)[:, None]
        return self._beside_change(torch.from_numpy(features[seconds]), means)

    def _beside_change(self, features: Tensor, means: Tensor) -> Tensor:
        if not self.options.running_mean:
            return features
        return torch.cat([features - means, PLAIN_SCALE * features], dim=-1)

    def _decode(self, evidence: Tensor, start: Tensor, moves: Tensor) -> Tensor:
        """Each second's own log-likelihoods [B, L, C] -> its logits in the light of the others."""
        chances = markov_chain.given_past(evidence, start, moves)
        if not self.causal:
            chances = chances * markov_chain.of_future(evidence, moves)
        return markov_chain.phase_logits(chances, evidence)

    def prepare(self, features: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
        """Fit the whole model. That is done on the CPU, so that it is the same on every device."""
        super().prepare(features, targets)
        device = self.mean.device
        self.cpu()
        samples, shown = [], sum(len(np.unique(ids[ids != UNLABELLED])) for ids in targets)
        most = min(max(MOST_SECONDS // shown, 3), SECONDS_PER_PHASE)
        for video, phases in zip(features, targets, strict=True):
            seconds = _evenly_spaced(phases, most)
            samples.append((self._inputs_at(video, seconds), phases[seconds]))
        # A video's seconds are much alike, so it is videos that outweigh the penalty.
        penalty = self.options.penalty * len(self.mean) / len(features)

        def fit(videos: Sequence[int]) -> None:
            self._fit_classifier([samples[k] for k in videos], penalty)
            labels = [targets[k] for k in videos]
            self.start, self.moves = markov_chain.estimate_chain(
                labels, self.classes, self.options.states
            )

        everything = range(len(features))
        weight = self.options.evidence_weight
        if weight is None:
            errors = torch.zeros(len(EVIDENCE_WEIGHTS))
            for fold in range(min(HELD_OUT_FOLDS, len(features))):
                held_out = everything[fold::HELD_OUT_FOLDS]
                # A lone video has to be scored by a model that has seen it.
                fit([k for k in everything if k not in held_out] or held_out)
                for k in held_out[:SCORED_PER_FOLD]:
                    errors += self._errors_by_weight(features[k], targets[k])
            weight = float(EVIDENCE_WEIGHTS[errors.argmin()])
            log.info("The evidence of one second has the weight %.3g", weight)
        fit(everything)
        self.evidence_weight.fill_(weight)
        self.to(device)

    def _fit_classifier(self, samples: Sequence[tuple[Tensor, Integers]], penalty: float) -> None:
        inputs, phases = zip(*samples, strict=True)
        targets = torch.from_numpy(np.concatenate(phases))
        shares = _balanced_shares(phases)
        weight, bias = fit_logistic(torch.cat(inputs), targets, shares, self.classes, penalty)
        self.classify.load_state_dict({"weight": weight, "bias": bias})

    @torch.no_grad()
    def _errors_by_weight(self, features: NDArray[Any], phases: Integers) -> Tensor:
        """Return a video's Brier score under each of `EVIDENCE_WEIGHTS`, with phases balanced.

        Cross-entropy would be ruled by the few confident mistakes, and choose too low a weight.
        """
        logits = self.classify(self._inputs(torch.tensor(features)[None]))
        decoded = self._decode(EVIDENCE_WEIGHTS[:, None, None] * logits, self.start, self.moves)
        seconds = np.flatnonzero(phases != UNLABELLED)
        truth = one_hot(torch.from_numpy(phases[seconds]), self.classes)
        errors = (decoded[:, seconds].softmax(dim=2) - truth).square().sum(dim=2)
        return errors @ _balanced_shares([phases[seconds]])


class OfflineHMM(OnlineHMM):
    """Gives each phase's chance from the whole video."""

    causal = False
