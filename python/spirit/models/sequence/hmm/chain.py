"""The Markov chain over phases, and the posteriors that it gives.

Each of the C phases is a row of K states, which are passed in order. With one state, a phase would
be as likely to end in its first sample as in any other. With several, its length clusters around
the mean. State `c * K + k` is the k-th of phase c, and there are S = C * K in all.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from spirit.data.labels.course import Course

Floats = NDArray[np.floating]

# These two are added to the training videos' counts of the changes from each phase. The first is
# for leaving out the next phase, and the second for any other change, so no order is forbidden.
SKIPS, OTHER_CHANGES = 0.3, 1e-5
# The probability that a recording starts in any phase, and not as the training videos do.
LATE_START = 0.2
# The highest probability of moving on in one sample, so that even the briefest phase may last.
FASTEST = 0.9
# The lowest probability of any transition. It keeps every product within fp32's range.
LEAST_PROBABILITY = 1e-12


def next_phases(course: Course) -> Floats:
    """Return the probability [C from, C to] of each phase that may follow a phase.

    A phase that ends a video is followed by itself.
    """
    classes = len(course.shown)
    counts, is_change = np.zeros((classes, classes)), ~np.eye(classes, dtype=bool)
    for before, after, count in course.changes:
        counts[before, after] = count
    changes = is_change * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    two_changes = changes @ changes
    counts += is_change * (SKIPS * two_changes + OTHER_CHANGES / max(classes - 1, 1))
    return counts / counts.sum(axis=1, keepdims=True)


def estimate_chain(course: Course, states: int) -> tuple[Floats, Floats]:
    """Return the probability of each first state [S], and of each transition [S from, S to]."""
    classes, following = len(course.shown), next_phases(course)
    entries, exits = np.zeros((2, classes, states))
    transitions = np.zeros((classes, states, classes, states))
    for phase, length in enumerate(np.maximum(course.mean_lengths, 1)):
        # A phase that has fewer samples than states is entered part of the way along its row.
        used = min(int(length), states)
        onward = min(used / length, FASTEST)
        within = (1 - onward) * np.eye(states) + onward * np.eye(states, k=1)
        within[-1, -1] += onward * following[phase, phase]
        transitions[phase, :, phase, :] = within
        entries[phase, states - used], exits[phase, -1] = 1, onward
    transitions += np.einsum("ak,ab,bl->akbl", exits, following * (1 - np.eye(classes)), entries)

    first = (1 - LATE_START) * np.divide(course.firsts, course.videos) + LATE_START / classes
    # A recording starts anywhere within its first phase, so a few seconds more or less of that
    # phase do not make another course of the operation more likely.
    is_used = entries.cumsum(axis=1)
    start = (first[:, None] * is_used / is_used.sum(axis=1, keepdims=True)).ravel()
    return start + LEAST_PROBABILITY, transitions.reshape(len(start), -1) + LEAST_PROBABILITY


def advance(posterior: Tensor, transitions: Tensor) -> Tensor:
    """From the probability of each state in one sample [..., S], to that in the next."""
    if posterior.is_cpu:
        return posterior @ transitions
    # A GPU may multiply matrices in TF32, which is too coarse for a probability near 1.
    return (posterior[..., None] * transitions).sum(dim=-2)


def update(prior: Tensor, emission: Tensor) -> Tensor:
    """Bayes' rule: the states' probabilities and one sample's log-likelihoods [..., S]."""
    return (prior.log() + emission).softmax(dim=-1)


def forward_backward(emissions: Tensor, start: Tensor, transitions: Tensor) -> Tensor:
    """Log-likelihoods [L, ..., S] -> each state's posterior, given the whole recording.

    The recording may end in any state, since it may have been cut short.
    """
    posteriors, prior = torch.empty_like(emissions), start
    for sample, emission in enumerate(emissions):
        posteriors[sample] = posterior = update(prior, emission)
        prior = advance(posterior, transitions)
    future, backwards = torch.ones_like(start), transitions.T.contiguous()
    for sample in reversed(range(len(emissions))):
        posteriors[sample] *= future
        future = advance(update(future, emissions[sample]), backwards)
    return posteriors.div_(posteriors.sum(dim=-1, keepdim=True))


def by_phase(probabilities: Tensor, classes: int) -> Tensor:
    """Sum the probabilities of each phase's states: [..., S] -> [..., C]."""
    return probabilities.unflatten(-1, (classes, -1)).sum(dim=-1)


def without_unproven_phases(posteriors: Tensor) -> Tensor:
    """Let a phase win only if it is more likely than not at some time of the recording [L, C].

    Otherwise a step that was skipped would be predicted wherever its neighbours share the rest of
    the probability. Such a phase is kept just below the best of the others, so the doubt stays in
    the scores. The weakest goes first: of two phases that look alike, one did take place.
    """
    is_kept = torch.ones_like(posteriors[0], dtype=torch.bool)
    for _ in range(len(is_kept)):
        kept = posteriors * is_kept
        winners = kept.argmax(dim=1).unique()
        peaks = normalize(kept, p=1, dim=1).amax(dim=0)[winners]
        if peaks.min() >= 0.5 or len(winners) == 1:
            break
        is_kept[winners[peaks.argmin()]] = False
    just_below_the_best = 0.9 * kept.amax(dim=1, keepdim=True)
    lowered = torch.where(is_kept, posteriors, posteriors.minimum(just_below_the_best))
    return normalize(lowered, p=1, dim=1)
