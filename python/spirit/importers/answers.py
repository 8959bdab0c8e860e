"""`data.format_options` of the `table` format: the answers to what label files leave open."""

from __future__ import annotations

import json
import shlex
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from spirit.config.options import Options
from spirit.config.schema import Location, rate_form

Marks = Literal["starts", "samples", "ends"]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Answers(Options):
    """Each is described in docs/reference/label-files.md."""

    classes: Location | None = None
    columns: dict[str, str | list[str]] = Field(default_factory=dict)
    steps: bool = False
    fps: Annotated[float, Field(ge=0.001, le=1000), BeforeValidator(rate_form)] | None = None
    first_frame: Literal[0, 1] | None = None
    marks: Marks | None = None
    annotator: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    ignore: Names = Field(default_factory=list)

    @property
    def rate(self) -> Fraction | None:
        return Fraction(self.fps).limit_denominator(1001) if self.fps else None

    def ignoring(self, name: str) -> str:
        """Return the option that leaves out one more file, named from the root."""
        return setting("ignore", json.dumps([*self.ignore, name], ensure_ascii=False))


def setting(key: str, value: object) -> str:
    """Return the option that gives an answer, quoted for a shell."""
    return "--set " + shlex.quote(f"data.format_options.{key}={value}")
