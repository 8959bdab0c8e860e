"""The choices of protocol that a user can make."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from spirit.config.schema import Data
from spirit.data.labels.classes import name_key
from spirit.data.records import Classes
from spirit.errors import InputError, some, suggestion

Protocol = Literal["paper", "starter-kit"]


@dataclass(frozen=True)
class Rules:
    """The defaults are the papers' protocols.

    Attributes:
        nulls: Null triplets count in AP_IVT.
        starter_kit: Round and average as the MultiBypassTriplets2026 starter kit does.
        tolerance: A change of phase may be this many seconds early or late.
        background: The phases that make no segments for the edit score and segmental F1.
    """

    nulls: bool = True
    starter_kit: bool = False
    tolerance: float = 0
    background: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        protocol: Protocol = "paper",
        nulls: bool = True,
        relaxed: float = 0,
        background: str | Sequence[str] = (),
    ) -> Rules:
        """Check the choices as the public calls take them."""
        if protocol not in get_args(Protocol):
            raise InputError(f"protocol must be 'paper' or 'starter-kit', not {protocol!r}")
        if not 0 <= relaxed < math.inf:
            raise InputError(f"relaxed must be a number of seconds from 0, not {relaxed!r}")
        names = [background] if isinstance(background, str | int) else background
        background = tuple(sorted({str(name) for name in names}))
        return cls(nulls, protocol == "starter-kit", float(relaxed) or 0, background)

    def for_dataset(self, data: Data) -> Rules:
        """Take the background from `data.background`, unless the command has named one."""
        return replace(self, background=self.background or tuple(data.background))

    @property
    def suffix(self) -> str:
        """The end of a folder's name, which keeps evaluations under different rules apart."""
        background = re.sub(r"\W+", "-", "-".join(map(name_key, self.background)))
        parts = {
            "-starter-kit": self.starter_kit,
            "-no-nulls": not self.nulls,
            f"-relaxed-{self.tolerance:g}": self.tolerance > 0,
            f"-background-{background:.60}": bool(self.background),
        }
        return "".join(part for part, is_chosen in parts.items() if is_chosen)


def require_background(background: Sequence[str], classes: Classes) -> None:
    """Refuse a name for the background that is neither a phase nor a step."""
    phases = [*classes.phases, *classes.names("step")]
    for name in background:
        if name_key(name) not in map(name_key, phases):
            hint = suggestion(name, phases) or f"; the phases are {some(phases, 20) or 'none'}"
            raise InputError(f'"{name}" is named as background, but is not a phase{hint}')
