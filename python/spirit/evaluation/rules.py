"""The choices of protocol that a user can make."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, get_args

from spirit.errors import InputError

Protocol = Literal["paper", "starter-kit"]


@dataclass(frozen=True)
class Rules:
    """The defaults are the papers' protocols."""

    nulls: bool = True
    starter_kit: bool = False
    tolerance: float = 0

    @classmethod
    def of(cls, protocol: Protocol, nulls: bool, relaxed: float) -> Rules:
        """Check the choices as the API takes them."""
        if protocol not in get_args(Protocol):
            raise InputError(f"protocol must be 'paper' or 'starter-kit', not {protocol!r}")
        if not 0 <= relaxed < math.inf:
            raise InputError(f"relaxed must be a number of seconds from 0, not {relaxed!r}")
        return cls(nulls, protocol == "starter-kit", float(relaxed) or 0)

    @property
    def suffix(self) -> str:
        """Keeps evaluations under different rules apart."""
        parts = {
            "-starter-kit": self.starter_kit,
            "-no-nulls": not self.nulls,
            f"-relaxed-{self.tolerance:g}": self.tolerance > 0,
        }
        return "".join(part for part, chosen in parts.items() if chosen)
