"""The Markov chain over phases, and each state's chance given a whole recording.

A phase is a row of states, so its length clusters around the usual one, and a last, slow state that
few operations reach, so one phase in ten may take many times as long. State `c * STATES + k` is the
k-th of phase c, and there are S = C * STATES in all.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from spirit.data.course import Course
from spirit.models.sequence.markov_chain import FASTEST, LEAST_CHANCE, UNSEEN_CHANGES

Floats = NDArray[np.floating]

IN_A_ROW = 3
STATES = IN_A_ROW + 1
# The chance of the slow state, and how many usual lengths it adds.
SLOW_CHANCE, SLOWNESS = 0.1, 5
# An unseen change is this much rarer for each phase that it jumps, up to two.
JUMP = 1e-3
# The chance that a recording starts in any phase, and not as the training videos do.
LATE_START = 0.2


def chain_of(course: Course) -> tuple[Floats, Floats]:
    """Return the chance of each state in the first sample [S], and of each move [S from, S to]."""
    classes, ranks = len(course.lengths), course.ranks
    jumped = np.clip(np.abs(ranks - ranks[:, None]) - 1, 0, 2)
    changes = UNSEEN_CHANGES * JUMP**jumped * (1 - np.eye(classes))
    for before, after, count in course.changes:
        changes[before, after] += count
    following = changes / changes.sum(axis=1, keepdims=True)

    moves = np.zeros((classes, STATES, classes, STATES))
    for phase, length in enumerate(np.maximum(course.lengths, 1)):
        onward = np.minimum([*[IN_A_ROW / length] * IN_A_ROW, 1 / (SLOWNESS * length)], FASTEST)
        leaving = onward * [*[0] * (IN_A_ROW - 1), 1 - SLOW_CHANCE, 1]
        moves[phase, :, :, 0] = np.outer(leaving, following[phase])
        staying = 1 - onward + leaving * following[phase, phase]
        moves[phase, :, phase, :] = np.diag(staying) + np.diag((onward - leaving)[:-1], 1)
    start = np.zeros((classes, STATES))
    start[:, 0] = (1 - LATE_START) * np.divide(course.firsts, course.videos) + LATE_START / classes
    return start.ravel() + LEAST_CHANCE, moves.reshape(start.size, -1) + LEAST_CHANCE


def chances(evidence: Floats, start: Floats, moves: Floats) -> Floats:
    """Forward and backward: M members' log-likelihoods [L, M, C] -> each phase's chance, alike."""
    likelihoods = np.exp(evidence - evidence.max(axis=2, keepdims=True)).repeat(STATES, axis=2)
    states, expected = np.empty_like(likelihoods), start
    for likelihood, now in zip(likelihoods, states, strict=True):
        np.multiply(expected, likelihood, out=now)
        now /= now.sum(axis=1, keepdims=True)
        expected = now @ moves
    # A recording may be cut short, so it may end in any state.
    future, back = np.ones_like(states[0]), np.ascontiguousarray(moves.T)
    for likelihood, now in zip(likelihoods[::-1], states[::-1], strict=True):
        now *= future
        future = (future * likelihood) @ back
        future /= future.sum(axis=1, keepdims=True)
    phases = states.reshape(*evidence.shape, STATES).sum(axis=3)
    return phases / phases.sum(axis=2, keepdims=True)
