"""One hidden Markov model, which decodes a whole recording, its past alone, or both.

Shapes: B videos of L samples with D features; C phases of K states, S in all; M members.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from spirit.config import options as declared
from spirit.data.labels.course import Course
from spirit.data.records import UNLABELLED, Integers
from spirit.models.sequence.base import SequenceModel
from spirit.models.sequence.hmm import chain
from spirit.models.sequence.hmm.emissions import Discriminant, variance_between_videos
from spirit.models.sequence.hmm.exemplars import Exemplars
from spirit.models.sequence.hmm.familiarity import NEVER, Familiarity

# Neighbouring samples repeat each other, so it is a segment of the mean length that gets a fixed
# weight against the chain. Online, a sample counts twice as much, so that changes are seen sooner.
SEGMENT_WEIGHT, ONLINE_FACTOR = 35, 2
# Evidence that varies less than this within a phase is unusually clear, and gets more weight.
CLEAR_VARIANCE = 0.03
# In a new video, each phase looks a little more or less like itself than usual, and no amount of
# footage averages that away. So each member of the ensemble guesses these errors, as plus or minus
# this share of the margin between phases. Where the members then disagree, the score is low.
MEMBERS, PHASE_ERROR = 18, 0.15
# The variance of what all of a video's samples have in common, such as the patient and the camera,
# in units of the variance between phases. It is lower if the training videos show that it is.
VIDEO_VARIANCE = 0.5
# For the head `instruments`. Tissue differs between patients more than between phases, so the
# description of the whole picture counts less than that of the instruments.
SCENE_SCALE = 0.4

# Goes through the training videos once: each one's features [L, D] and class ids [L].
Videos = Callable[[], Iterator[tuple[Tensor, Integers]]]


class OnlineState(NamedTuple):
    """What the online decoder carries from one sample to the next."""

    samples: Tensor  # [B, 1]: the samples so far that were part of the operation
    mean: Tensor  # [B, D]: their mean features
    prior: Tensor  # [B, M, S]: the probability of each state in the next sample
    votes: Tensor  # [B, 1]: for being outside the operation
    distance: Tensor  # [B, 1]: their mean distance from the training videos


class HMM(SequenceModel):
    """`hmm-ensemble`: `forward` uses the whole of a recording, and `step` its past alone."""

    class Options(declared.Options):
        shrinkage: Annotated[float, Field(gt=0, le=1e6)] = 10
        """Added to the features' covariance, in units of their mean variance."""
        evidence_weight: Annotated[float, Field(gt=0, le=1000)] | None = None
        """How much one sample counts against the chain. By default, 35 over a segment's length."""
        states: Annotated[int, Field(ge=1, le=16)] = 3
        """States per phase. More of them hold a phase closer to its mean length."""
        running_mean: bool = True
        """Take a recording's own mean off its features. Online, that is its mean so far."""

    causal: ClassVar[bool] = False
    streams: ClassVar[bool] = True
    needs_one_class = True
    takes_steps = False
    gives_log_probabilities = True
    decodes_on_host = True
    skims = True

    scale: Tensor
    offline_weight: Tensor
    offline_bias: Tensor
    online_weight: Tensor
    online_bias: Tensor
    phase_errors: Tensor
    start: Tensor
    transitions: Tensor
    is_seen: Tensor
    evidence_weight: Tensor
    segment_length: Tensor
    video_length: Tensor
    composition_variance: Tensor
    video_variance: Tensor

    def __init__(self, width: int, classes: int, options: Options) -> None:
        super().__init__(width, 1, classes)
        del self.classify
        self.options = options
        self.classes = classes
        self.familiarity = Familiarity(width)
        self.exemplars = Exemplars(width)
        states = classes * options.states
        shapes = {
            # Unlike a network's, it has a scale for each feature.
            "scale": (width,),
            "offline_weight": (width, states),
            "offline_bias": (states,),
            # Half the members read the features as they are, and half less their running mean.
            "online_weight": (2, width, states),
            "online_bias": (2, states),
            "phase_errors": (MEMBERS, states),
            "start": (states,),
            "transitions": (states, states),
            # 1 for the phases that a training video shows. No other is ever predicted.
            "is_seen": (classes,),
            "evidence_weight": (),
            # The training videos' mean lengths, and how much their shares of the phases vary.
            "segment_length": (),
            "video_length": (),
            "composition_variance": (),
            "video_variance": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    @torch.no_grad()
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        if self.causal:
            return self.advance(features, None)[0]
        logits = features.new_full((*features.shape[:2], self.classes), NEVER)
        for video, length, rows in zip(features, lengths.tolist(), logits, strict=True):
            distances = self._distances(video[:length])
            inside = self.familiarity.operation_in(distances)
            if inside.start < inside.stop:
                is_familiar = distances[inside] < self.familiarity.limit
                inputs = self._offline_inputs(self._standardised(video[inside]))
                posteriors = chain.without_unproven_phases(self._decode(inputs, is_familiar))
                rows[inside] = self._logits(posteriors, distances[inside].median())
        return logits

    def _decode(self, features: Tensor, is_familiar: Tensor) -> Tensor:
        """[L, D] -> posteriors [L, C]. A foreign frame within an operation is no evidence."""
        familiar = features[is_familiar]
        missing = (1 - len(familiar) / self.video_length).clamp(min=0)
        centred = features - self._offset(familiar, missing)
        evidence = centred @ self.offline_weight + self.offline_bias
        weight = self.evidence_weight * self._clarity(evidence[is_familiar])
        emissions = self._emissions(evidence[:, None], weight * is_familiar[:, None])
        # The passes take several small steps for each sample, which a GPU would do slowly.
        states = chain.forward_backward(emissions.cpu(), self.start.cpu(), self.transitions.cpu())
        return chain.by_phase(states.mean(dim=1), self.classes).to(features.device)

    def _clarity(self, evidence: Tensor) -> Tensor:
        """Return the factor on the weight of a recording's evidence [L, S], which is usually 1.

        Where all samples of a phase give much the same evidence, there is no noise to average away,
        and the chain would only blur boundaries and swallow brief phases. That is measured on the
        recording itself, since the training videos' features may be cleaner than any new one's.
        """
        if self.options.evidence_weight:
            return evidence.new_ones(())
        by_phase = evidence.unflatten(1, (self.classes, -1)).mean(dim=2)[:, self.is_seen > 0]
        best = one_hot(by_phase.argmax(dim=1), by_phase.shape[1]).float()
        means = best.T @ by_phase / best.sum(dim=0).clamp(min=1)[:, None]
        squares = (by_phase - best @ means).square().mean(dim=1).sum()
        # A tenth of a segment of noisy samples is added, since a few samples prove nothing.
        added = self.segment_length / 10
        return ((len(evidence) + added) / (squares / CLEAR_VARIANCE + added)).clamp(min=1)

    @torch.no_grad()
    def advance(self, features: Tensor, state: OnlineState | None) -> tuple[Tensor, OnlineState]:
        distances = self._distances(features)
        features = self._standardised(features)
        if state is None:
            zeros, prior = torch.zeros_like(distances[:, :1]), self.start
            prior = prior.expand(len(features), MEMBERS, -1)
            state = OnlineState(zeros, torch.zeros_like(features[:, 0]), prior, zeros, zeros)

        is_inside, votes = self.familiarity.follow(distances, state.votes, self.segment_length)
        counted = (is_inside & (distances < self.familiarity.limit)).float()
        counts = state.samples + counted.cumsum(dim=1)
        means = _running_mean(features, counted, state.mean, state.samples)
        mean_distances = _running_mean(distances[..., None], counted, state.distance, state.samples)

        inputs = torch.stack([features, features - means * self.options.running_mean], dim=2)
        evidence = torch.einsum("blvd,vds->blvs", inputs, self.online_weight) + self.online_bias
        evidence = evidence.repeat(1, 1, MEMBERS // 2, 1)
        weights = ONLINE_FACTOR * self.evidence_weight * counted[..., None]
        emissions = self._emissions(evidence, weights)

        # The chain waits at its start until the operation begins.
        has_begun, prior, posteriors = (counts > counted)[..., None, None], state.prior, []
        for sample, emission in enumerate(emissions.unbind(dim=1)):
            posterior = chain.update(torch.where(has_begun[:, sample], prior, self.start), emission)
            prior = chain.advance(posterior, self.transitions)
            posteriors.append(posterior.mean(dim=1))
        phases = chain.by_phase(torch.stack(posteriors, dim=1), self.classes)
        logits = torch.where(is_inside[..., None], self._logits(phases, mean_distances), NEVER)
        return logits, OnlineState(
            counts[:, -1:], means[:, -1], prior, votes, mean_distances[:, -1]
        )

    def unfamiliarity(self, features: Tensor) -> float:
        return self.familiarity.of_recording(self._distances(features))

    def _distances(self, features: Tensor) -> Tensor:
        """[..., D] -> each frame's distance from the training videos, where that can be judged."""
        if not self.reads_pictures:
            return torch.zeros_like(features[..., 0])
        return self.familiarity(features)

    def _directions(self, features: Tensor) -> Tensor:
        """Give each half of the head `instruments`' token a length of 1.

        The length of the grey patches' mean only tells how many such patches there were.
        """
        if not self.instrument_width:
            return features
        return normalize(features.unflatten(-1, (2, -1)), dim=-1).flatten(-2)

    def _standardised(self, features: Tensor) -> Tensor:
        return (self._directions(features) - self.mean) / self.scale

    def _offline_inputs(self, standardised: Tensor) -> Tensor:
        """A network that was trained on the phases already gives each of them a single look."""
        return self.exemplars(standardised) if self.reads_pictures else standardised

    def _offset(self, features: Tensor, missing: Tensor | float = 0) -> Tensor:
        """Estimate what a recording's features [L, D] owe to the patient and the camera.

        Their mean also depends on which phases the recording holds, and the more so the more of
        an operation may be `missing` from it. So only a share of the mean is taken for the offset.
        """
        if not (self.options.running_mean and len(features)):
            return torch.zeros_like(self.mean)
        share = self.video_variance / (self.video_variance + self.composition_variance + missing**2)
        return share * features.mean(dim=0)

    def _emissions(self, evidence: Tensor, weights: Tensor) -> Tensor:
        """Evidence [..., 1 or M, S] and its weights [..., 1] -> log-likelihoods [..., M, S]."""
        is_seen = self.is_seen[:, None].expand(-1, self.options.states).flatten() > 0
        return torch.where(is_seen, weights[..., None] * (evidence + self.phase_errors), -torch.inf)

    def _logits(self, posteriors: Tensor, distance: Tensor) -> Tensor:
        """Turn posteriors [..., C] into the logarithms of scores. The best phase stays the best.

        Where segments are brief, one sample weighs so much that the posteriors are too sharp.
        """
        temperature = self.evidence_weight.clamp(min=1).sqrt()
        return self.familiarity.tempered(posteriors, temperature, distance, self.is_seen)

    # Fitting.

    def prepare(self, features: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
        """Fit the whole model, on the CPU, with one video in memory at a time."""
        device = self.mean.device
        self.cpu()
        course = Course.of(targets, self.classes)
        start, transitions = chain.estimate_chain(course, self.options.states)
        shares = np.array([_shares(labels, self.classes) for labels in targets])
        self._store(
            start=start,
            transitions=transitions,
            is_seen=np.greater(course.shown, 0),
            phase_errors=_phase_errors(self.classes).repeat(self.options.states, axis=1),
            evidence_weight=self.options.evidence_weight or SEGMENT_WEIGHT / course.mean_length,
            segment_length=course.mean_length,
            video_length=np.mean([len(labels[_span(labels)]) for labels in targets]),
            composition_variance=shares.var(axis=0).sum(),
        )

        def videos() -> Iterator[tuple[Tensor, Integers]]:
            for video, labels in zip(features, targets, strict=True):
                yield torch.tensor(video[_span(labels)], dtype=torch.float32), labels[_span(labels)]

        self._fit_standardisation(videos)
        if self.reads_pictures:
            self.familiarity.fit(features, targets, self.instrument_width)
            self._fit_exemplars(videos, len(targets))
        self._fit_video_variance(videos)
        self._fit_emissions(videos)
        self.to(device)

    def _fit_standardisation(self, videos: Videos) -> None:
        mean, scale = _mean_and_spread(self._directions(video) for video, _ in videos())
        if self.instrument_width:
            scale[self.instrument_width :] /= SCENE_SCALE
        self._store(mean=mean, scale=scale)

    def _fit_exemplars(self, videos: Videos, count: int) -> None:
        standardised = ((self._standardised(video), labels) for video, labels in videos())
        self.exemplars.fit(standardised, count, self.options.shrinkage)
        matches = (self.exemplars.matches(self._standardised(video)) for video, _ in videos())
        mean, scale = _mean_and_spread(matches)
        self._store(**{"exemplars.mean": mean, "exemplars.scale": scale})

    def _fit_video_variance(self, videos: Videos) -> None:
        inputs = (
            (self._offline_inputs(self._standardised(video)).numpy(), labels)
            for video, labels in videos()
        )
        measured = variance_between_videos(inputs, self.classes)
        self._store(video_variance=min(measured, VIDEO_VARIANCE))

    def _fit_emissions(self, videos: Videos) -> None:
        """Fit a discriminant to each of the three forms in which the decoders see the features."""
        offline, plain, running = (
            Discriminant(len(self.mean), self.classes, self.options.states) for _ in range(3)
        )
        for video, labels in videos():
            features = self._standardised(video)
            means = features.cumsum(dim=0) / torch.arange(1, len(features) + 1)[:, None]
            inputs = self._offline_inputs(features)
            offline.add((inputs - self._offset(inputs)).numpy(), labels)
            plain.add(features.numpy(), labels)
            running.add((features - means * self.options.running_mean).numpy(), labels)
        weight, bias = offline.solve(self.options.shrinkage)
        self._store(offline_weight=weight, offline_bias=bias)
        weights, biases = zip(
            *(d.solve(self.options.shrinkage) for d in (plain, running)), strict=True
        )
        self._store(online_weight=weights, online_bias=biases)

    def _store(self, **buffers: Any) -> None:
        for name, values in buffers.items():
            self.get_buffer(name).copy_(torch.tensor(np.asarray(values, np.float64)))


class OnlineHMM(HMM):
    """`hmm`: every prediction comes from the past alone."""

    causal = True
    streams = False
    skims = False


class OfflineHMM(HMM):
    """`hmm-offline`: every prediction comes from the whole recording, so there is no live score."""

    streams = False


def _mean_and_spread(videos: Iterable[Tensor]) -> tuple[chain.Floats, chain.Floats]:
    """Return these for each feature of some videos [L, D]. Each video counts the same."""
    moments = []
    for video in videos:
        exact = video.double()
        moments.append(torch.stack([exact.mean(dim=0), exact.square().mean(dim=0)]).numpy())
    mean, mean_square = np.mean(moments, axis=0)
    variance = mean_square - mean**2
    # A feature that hardly varies in training must not be magnified without bound.
    return mean, np.sqrt(variance.clip(min=max(np.median(variance) / 10, 1e-12)))


def _running_mean(rows: Tensor, counted: Tensor, mean: Tensor, count: Tensor) -> Tensor:
    """Go on with a `mean` [B, D] of `count` [B, 1] rows, over the `counted` of rows [B, L, D]."""
    counts = (count + counted.cumsum(dim=1)).clamp(min=1)
    changes = counted[..., None] * (rows - mean[:, None])
    return mean[:, None] + changes.cumsum(dim=1) / counts[..., None]


def _span(labels: Integers) -> slice:
    """From a video's first label to its last. What lies beyond may be no part of the operation."""
    labelled = np.flatnonzero(labels != UNLABELLED)
    return slice(labelled[0], labelled[-1] + 1)


def _shares(labels: Integers, classes: int) -> NDArray[np.float64]:
    counts = np.bincount(labels[labels != UNLABELLED], minlength=classes)
    return counts / counts.sum()


def _phase_errors(classes: int) -> NDArray[np.float64]:
    """Return [M, C]. For each member's guess, another makes the opposite one.

    Two members assume no error. Without them, the others would often be tied for minutes on end.
    """
    signs = np.random.default_rng(0).choice([-1, 1], (MEMBERS // 2 - 1, classes))
    return PHASE_ERROR * np.concatenate([signs, -signs, np.zeros((2, classes))])
