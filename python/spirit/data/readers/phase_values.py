"""Whether a file's phases are names or ids, which matters when phases are named by numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from spirit.data.labels.classes import name_key
from spirit.errors import InputError, some, suggestion

Spelling = Literal["names", "ids", "ids-from-1"]
# Also as a spreadsheet or NumPy writes a whole number: 25.0, 2.500e+01.
_NUMBER = re.compile(r"\d{1,12}(\.\d{0,20})?(e[+-]\d\d)?", re.ASCII | re.IGNORECASE)


def whole_number(text: str) -> int | None:
    if text.isdecimal() and len(text) <= 12:
        return int(text)
    if _NUMBER.fullmatch(text) and (value := float(text)).is_integer():
        return int(value)
    return None


class PhaseValues:
    """Reads the values of one file's phase column, all in the same way."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._by_name = {name_key(name): id for id, name in enumerate(names)}
        self.numbered = any(whole_number(name) is not None for name in names)

    def id_of(self, value: str, spelling: Spelling) -> int | None:
        number = whole_number(value)
        if spelling == "names":
            spellings = (value, value.strip(' \t,;"'), value if number is None else str(number))
            keys = (key for key in map(name_key, spellings) if key in self._by_name)
            return self._by_name.get(next(keys, ""))
        if number is None:
            # A word can only be a name, so a file may mix words with ids.
            return self.id_of(value, "names")
        id = number - 1 if spelling == "ids-from-1" else number
        return id if 0 <= id < len(self.names) else None

    def could_be_phase(self, value: str) -> bool:
        spellings: tuple[Spelling, ...] = ("names", "ids", "ids-from-1")
        return any(self.id_of(value, spelling) is not None for spelling in spellings)

    def ids(self, values: Iterable[str], path: Path, spelling: Spelling | None) -> list[int]:
        """Return each value's id. Without `spelling`, the values must allow only one reading."""
        values = list(values)
        tried: tuple[Spelling, ...] = (spelling,) if spelling else ("names", "ids")
        readings = [{v: self.id_of(v, way) for v in dict.fromkeys(values)} for way in tried]
        whole = [
            {value: id for value, id in reading.items() if id is not None}
            for reading in readings
            if None not in reading.values()
        ]
        if not whole:
            raise InputError(f"{path}: {self._fault(readings, spelling)}")
        if whole[0] != whole[-1]:
            raise InputError(
                f"{path}: its phases {some(sorted(whole[0]), 8)} could be names, or ids from 0 "
                f"into {some(self.names, 8)}; say which with --phases-as names or --phases-as ids"
            )
        return [whole[0][value] for value in values]

    def _fault(self, readings: list[dict[str, int | None]], spelling: Spelling | None) -> str:
        values = list(readings[0])
        unknown = [value for value in values if all(way[value] is None for way in readings)]
        if not unknown:
            only_id, only_name = (next(v for v in values if way[v] is None) for way in readings)
            return (
                f"has phase {only_id}, which is only an id, and phase {only_name}, which is only "
                "a name; write one kind throughout"
            )
        first = 1 if spelling == "ids-from-1" else 0
        ids = f"an id from {first} to {first + len(self.names) - 1}"
        kinds = "not a name" if spelling == "names" else f"neither a name nor {ids}"
        hint = suggestion(unknown[0][:80], self.names) or f"; there are {some(self.names, 8)}"
        if all(self.id_of(value, "ids-from-1") is not None for value in values):
            hint = "; if ids count from 1, lower them, or score with --phases-as ids-from-1"
        return f"has phase {unknown[0]!r:.80}, which is {kinds}{hint}"
