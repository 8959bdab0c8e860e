"""How well a sample's features fit each state: a shrunk linear discriminant.

It is fitted from sums, which take the same memory for any number of videos.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import linalg, sparse
from scipy.ndimage import uniform_filter1d

from spirit.data.labels.run_lengths import runs
from spirit.data.records import UNLABELLED, Integers
from spirit.models.sequence.hmm.chain import Floats

TINY = 1e-12


class Discriminant:
    """Collects the training videos with `add`, and then `solve` gives the emissions' weights."""

    def __init__(self, width: int, classes: int, states: int) -> None:
        self.classes, self.states = classes, states
        # For each phase: its videos' weights, and the weighted sum of their mean features.
        self.weights, self.sums = np.zeros(classes), np.zeros((classes, width))
        # The weighted sum of the features' outer products.
        self.products = np.zeros((width, width))
        # For each state: how many videos show it, and the sum and the summed square of their
        # deviations, which are how far the state's mean lies from its phase's mean in a video.
        self.videos = np.zeros(classes * states)
        self.deviations = np.zeros((classes * states, width))
        self.squared_deviations = np.zeros(classes * states)

    def add(self, features: Floats, labels: Integers) -> None:
        """Count one video's features [L, D] and class ids [L]."""
        is_labelled = labels != UNLABELLED
        features, labels = features[is_labelled], labels[is_labelled]
        counts, means = _means_by_id(features, labels, self.classes)
        # Neighbouring samples repeat each other, so a phase that is four times as long in one
        # video as in another counts only twice as much.
        weights = np.sqrt(counts)
        self.weights += weights
        self.sums += weights[:, None] * means
        self.products += (weights * means.T) @ means

        # The chain averages away the noise of single samples. What misleads it is noise that lasts
        # for about as long as a state, so that is the noise which the discriminant should avoid.
        starts, stops = runs(labels)
        window = max(len(labels) // (len(starts) * self.states), 1)
        noise = uniform_filter1d(features - means[labels], window, axis=0)
        step = max(window // 4, 1)
        noise = noise[::step] * np.sqrt(step / weights[labels[::step]])[:, None]
        self.products += noise.T @ noise

        # Each segment is cut into equal parts, one for each of its phase's states.
        lengths = stops - starts
        places = (np.arange(len(labels)) - starts.repeat(lengths) + 0.5) / lengths.repeat(lengths)
        states = labels * self.states + (places * self.states).astype(int)
        state_counts, state_means = _means_by_id(features, states, len(self.videos))
        is_shown = state_counts > 0
        deviations = (state_means - means.repeat(self.states, axis=0)) * is_shown[:, None]
        self.videos += is_shown
        self.deviations += deviations
        self.squared_deviations += np.square(deviations).sum(axis=1)

    def solve(self, shrinkage: float) -> tuple[Floats, Floats]:
        """Return the weight [D, S] and the bias [S] that give each state's log-likelihood.

        They are scaled so that a phase's mean features give that phase 1 more than the runner-up,
        on average. So neither the features' scale nor their noise sets the emissions' weight.
        """
        is_seen = self.weights > 0
        means = self.sums / np.maximum(self.weights, TINY)[:, None]
        covariance = (self.products - self.sums.T @ means) / self.weights.sum()

        centre = means[is_seen].mean(axis=0)
        targets = (means - centre).repeat(self.states, axis=0) + self._reliable_deviations()
        directions = linalg.solve(shrunk(covariance, shrinkage), targets.T, assume_a="sym")
        squared_distances = np.einsum("sd,ds->s", targets, directions).clip(min=0)
        # States are scored by their direction from the centre, because a new video's phases lie
        # closer together than the training videos' do. Phases may also differ by their distance
        # alone, so all get one more coordinate, which is as large as those distances vary.
        lift = np.sqrt(squared_distances[is_seen.repeat(self.states)]).var()
        lengths = np.sqrt(squared_distances + lift + TINY)
        weight, bias = directions / lengths, lift / lengths

        by_state = (targets @ weight + bias).reshape(self.classes, self.states, self.classes, -1)
        margin = _mean_margin(by_state.mean(axis=(1, 3))[np.ix_(is_seen, is_seen)])
        return weight / margin, (bias - centre @ weight) / margin

    def _reliable_deviations(self) -> Floats:
        """Return each state's mean deviation [S, D], shrunk as far as the videos disagree on it.

        So with a few videos a phase's states look alike, and with many its beginning may differ
        from its end. The share that is kept is the James-Stein estimate, for each phase.
        """
        videos = np.maximum(self.videos, 1)
        squared_sums = np.square(self.deviations).sum(axis=1)
        shared = (squared_sums - self.squared_deviations) / np.maximum(videos * (videos - 1), 1)
        observed = squared_sums / videos**2
        shared, observed = (v.reshape(self.classes, -1).sum(axis=1) for v in (shared, observed))
        reliability = np.clip(shared / np.maximum(observed, TINY), 0, 1)
        return self.deviations * (reliability.repeat(self.states) / videos)[:, None]


def variance_between_videos(videos: Iterable[tuple[Floats, Integers]], classes: int) -> float:
    """Return how much a phase's mean differs between videos, over how much the phases differ.

    Each video gives its features [L, D] and class ids [L]. The result is infinite if that cannot be
    measured, because no phase is in two videos.
    """
    shown, sums, squares = np.zeros(classes), np.zeros((classes, 1)), 0.0
    for features, labels in videos:
        is_labelled = labels != UNLABELLED
        counts, means = _means_by_id(features[is_labelled], labels[is_labelled], classes)
        shown += counts > 0
        sums, squares = sums + means, squares + np.square(means).sum()
    repeats = np.maximum(shown - 1, 0).sum()
    if not repeats:
        return np.inf
    phase_means = sums / np.maximum(shown, 1)[:, None]
    between_videos = (squares - shown @ np.square(phase_means).sum(axis=1)) / repeats
    between_phases = phase_means[shown > 0].var(axis=0).sum()
    return max(between_videos, TINY) / max(between_phases, TINY)


def shrunk(covariance: Floats, shrinkage: float) -> Floats:
    """Add to the diagonal of a covariance [D, D], in units of its mean variance."""
    variance = max(covariance.diagonal().mean(), 1e-6)
    return covariance + shrinkage * variance * np.eye(len(covariance))


def _means_by_id(features: Floats, ids: Integers, count: int) -> tuple[Integers, Floats]:
    """Return how many rows have each id, and their mean [count, D], which is 0 if none has."""
    rows = np.arange(len(ids))
    members = sparse.csr_array((np.ones(len(ids)), (ids, rows)), shape=(count, len(ids)))
    counts = np.bincount(ids, minlength=count)
    return counts, members @ features / np.maximum(counts, 1)[:, None]


def _mean_margin(scores: Floats) -> float:
    """Return the mean lead of the true class over the runner-up, in scores [C true, C]."""
    if len(scores) == 1:
        return 1
    others = np.where(np.eye(len(scores), dtype=bool), -np.inf, scores)
    margin = float((scores.diagonal() - others.max(axis=1)).mean())
    # Where no feature tells the classes apart, the chain is left to decide.
    return margin if margin > 1e-6 else 1
