"""A Markov chain over a procedure's phases, and what it expects of each second of a video.

Each of the C phases is a row of states, which are passed in order. With one state, a phase would
be as likely to end in its first second as in any other. With several, its length clusters around
the mean. State `c * states + k` is the k-th of phase c, and there are S = C * states in all.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spirit.data.records import UNLABELLED, Integers

# What each phase gains in changes that no training video shows, so that no order is forbidden.
UNSEEN_CHANGES = 0.01
# The least chance of any move. It keeps every product of chances within fp32's range.
LEAST_CHANCE = 1e-12
# The largest chance of moving on in one second, so that even the briefest phase may last.
FASTEST = 0.9


def _segments(phases: Integers) -> tuple[Integers, Integers]:
    """Return a video's phases in order, and their lengths. A phase lasts over gaps in labels."""
    seconds = np.flatnonzero(phases != UNLABELLED)
    starts = seconds[np.append(True, np.diff(phases[seconds]) != 0)]
    return phases[starts], np.diff(starts, append=seconds[-1] + 1)


def estimate_chain(videos: Sequence[Integers], classes: int, states: int) -> tuple[Tensor, Tensor]:
    """Count the order and lengths of phases in each video's labels [L].

    Returns:
        The chance of each state in the first second [S], and of each move [S from, S to].
    """
    first = np.full(classes, UNSEEN_CHANGES / classes)
    changes = UNSEEN_CHANGES / max(classes - 1, 1) * (1 - np.eye(classes))
    visits, seconds = np.zeros((2, classes))
    for order, lengths in map(_segments, videos):
        first[order[0]] += 1
        np.add.at(changes, (order[:-1], order[1:]), 1)
        # A phase that ends a video is followed by itself.
        changes[order[-1], order[-1]] += 1
        np.add.at(visits, order, 1)
        np.add.at(seconds, order, lengths)
    following = changes / changes.sum(axis=1, keepdims=True)
    # A phase that no video shows is taken to be brief.
    mean_lengths = np.maximum(seconds, 1) / np.maximum(visits, 1)

    moves = np.zeros((classes, states, classes, states))
    for phase, onward in enumerate(np.minimum(states / mean_lengths, FASTEST)):
        moves[phase, -1, :, 0] = onward * following[phase]
        moves[phase, :, phase, :] = (1 - onward) * np.eye(states) + onward * np.eye(states, k=1)
        moves[phase, -1, phase, -1] += onward * following[phase, phase]
    start = np.zeros((classes, states))
    start[:, 0] = first / first.sum()
    return (
        torch.from_numpy(start.ravel() + LEAST_CHANCE).float(),
        torch.from_numpy(moves.reshape(start.size, start.size) + LEAST_CHANCE).float(),
    )


def _weigh(chances: Tensor, evidence: Tensor) -> Tensor:
    """Bayes' rule: the states' chances [B, S] and a second's log-likelihoods [B, C] -> [B, S]."""
    by_phase = chances.log().unflatten(1, (evidence.shape[1], -1))
    return (by_phase + evidence[:, :, None]).flatten(1).softmax(dim=1)


def advance(expected: Tensor, evidence: Tensor, moves: Tensor) -> Tensor:
    """From the states' chances [B, S] before a second's evidence [B, C], to the next second's."""
    chances = _weigh(expected, evidence)
    if chances.is_cpu:
        return chances @ moves
    # A GPU may multiply matrices in TF32, which is too coarse for a chance of staying near 1.
    return (chances[:, :, None] * moves).sum(dim=1)


def given_past(evidence: Tensor, start: Tensor, moves: Tensor) -> Tensor:
    """The forward pass: [B, L, C] -> each state's chance [B, L, S], given the earlier seconds."""
    expected = [start.expand(len(evidence), -1)]
    for second in evidence.unbind(dim=1)[:-1]:
        expected.append(advance(expected[-1], second, moves))
    return torch.stack(expected, dim=1)


def of_future(evidence: Tensor, moves: Tensor) -> Tensor:
    """The backward pass: [B, L, C] -> how well each state [B, L, S] explains the later seconds.

    A video may end in any state, since a recording may be cut short.
    """
    return given_past(evidence.flip(1), torch.ones_like(moves[0]), moves.mT).flip(1)


def phase_logits(chances: Tensor, evidence: Tensor) -> Tensor:
    """Join the states' chances [..., S] to the same second's evidence [..., C]: [..., C]."""
    return evidence + chances.unflatten(-1, (evidence.shape[-1], -1)).sum(dim=-1).log()
