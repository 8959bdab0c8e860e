"""Anyone's file or folder of predictions, once it is open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from spirit.evaluation.predictions.scores import Prediction


@dataclass(frozen=True)
class Source:
    """`read` takes one of `videos`, so that those which are not scored need not be sound."""

    videos: list[str]
    read: Callable[[str], Prediction]
