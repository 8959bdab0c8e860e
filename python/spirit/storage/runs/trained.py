"""What `spirit.train` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainedRun:
    """A finished run. It stands for its folder wherever a path is taken.

    The code that it was trained with is the caller's own, so opening it needs no `trust_code`.
    """

    folder: Path
    _trusted_code: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.folder)
