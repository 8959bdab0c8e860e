"""The options that a head, a loss or another part declares for itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from spirit.errors import InputError, suggestion

NUMBER, WHOLE_NUMBER = "should be a number", "should be a whole number"


class Options(BaseModel):
    """Derive from this, with a typed attribute and a default for each option."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


Declared = TypeVar("Declared", bound=Options)


def parse_options(declared: type[Declared], given: Mapping[str, Any], key: str) -> Declared:
    """Check the options in the config's table `key` against those that a part declares."""
    try:
        return declared.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join([key, *map(str, fault["loc"][:1])])
        if fault["type"] == "extra_forbidden":
            names = ", ".join(declared.model_fields)
            known = f"; the options are: {names}" if names else f"; {key} takes no options here"
            hint = suggestion(str(fault["loc"][0]), declared.model_fields) or known
            raise InputError(f"unknown key {where}{hint}") from None
        raise InputError(f"{where}: {what_is_wanted(fault)}") from None


def what_is_wanted(fault: Mapping[str, Any]) -> str:
    """Say what a refused value should be. pydantic's words for numbers are those of a parser."""
    plain = {"float": NUMBER, "int": WHOLE_NUMBER}.get(fault["type"].partition("_")[0])
    return plain or str(fault["msg"]).removeprefix("Value error, ").removeprefix("Input ")
