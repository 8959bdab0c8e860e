"""What `spirit.train` returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spirit.config.plugins.trust import Trust

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainedRun:
    """A finished run. It stands for its folder wherever a path is taken.

    The code that it was trained with is the caller's own, so opening it needs no `trust_code`.
    """

    folder: Path
    _code: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.folder)


def trust_for(runs: Location | Sequence[Location], trust_code: bool) -> Trust:
    listed = [runs] if isinstance(runs, str | os.PathLike) else runs
    own = (name for run in listed if isinstance(run, TrainedRun) for name in run._code)
    return Trust(trust_code, tuple(own))
