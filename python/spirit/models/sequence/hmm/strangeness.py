"""How strange a recording's pictures are. This file needs no torch, so that reports can use it."""

from __future__ import annotations

from typing import Any

# Multiples of the usual distance from the training videos' frames. Up to the first there is nothing
# to remark on, and from the second it is surely another kind of operation.
FAMILIAR, STRANGE = 1.15, 1.5


def strangeness(unfamiliarity: Any) -> Any:
    """Map an array or a tensor of `Scores.unfamiliarity` to the range from 0 to 1."""
    return ((unfamiliarity - FAMILIAR) / (STRANGE - FAMILIAR)).clip(0, 1)
