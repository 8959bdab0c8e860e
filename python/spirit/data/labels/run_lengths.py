"""Run-length encoding: the places at which a row of values stays the same."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from spirit.data.labels.clock import Integers


def runs(values: ArrayLike, breaks: ArrayLike | None = None) -> tuple[Integers, Integers]:
    """Return where each run of equal values starts, and the index after its last value.

    Args:
        values: [N]. For flags, `values[starts]` picks the runs that are true.
        breaks: [N] flags of the places that start a new run whatever their value, such as the
            first sample after a gap in time.
    """
    values = np.asarray(values)
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    if breaks is not None:
        is_start |= np.asarray(breaks, bool)
    edges = np.append(np.flatnonzero(is_start), len(values))
    return edges[:-1], edges[1:]
