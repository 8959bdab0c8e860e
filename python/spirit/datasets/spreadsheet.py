"""CSV files as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from spirit.datasets.classes import name_key, tidy
from spirit.datasets.records import MAX_SECONDS
from spirit.errors import InputError
from spirit.files import read_text

HEADER_ROWS = 30
_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,12})(?:([.,])(\d{1,20}))?", re.ASCII)
# 1,500 and 1.500 are one and a half in some countries, and fifteen hundred in others.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

# A leading apostrophe keeps a spreadsheet from running text as a formula, and is no part of it.
_ESCAPE = re.compile(r"^'(?=['\s]*[=+@-])")

# For each column, the headers that may stand for it.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """The rows below a header, by their row number in the file, with tidied cells."""

    path: Path
    delimiter: str
    columns: tuple[str, ...]
    rows: dict[int, dict[str, str]]
    faults: list[str]
    # The headers, as written, of the other columns that hold anything.
    unread: list[str]

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}: row {row} {cause}")

    def seconds(self, row: int, column: str) -> Fraction:
        """Read a time written as seconds, mm:ss or h:mm:ss."""
        text = self.rows[row][column]
        if not (match := _TIME.fullmatch(text)):
            raise self.fault(row, f"has {column} {text!r:.40}; write seconds, mm:ss or h:mm:ss")
        hours, minutes, seconds, mark, decimals = match.groups()
        if (minutes and int(seconds) > 59) or (hours and int(minutes) > 59):
            raise self.fault(row, f"has {column} {text}, with minutes or seconds above 59")
        if _GROUPED.fullmatch(text) and self._decimal_marks != {mark}:
            raise self.fault(
                row,
                f"has {column} {text}, where {mark!r} could mark decimals or thousands; "
                "write it without a thousands mark, or as h:mm:ss",
            )
        time = Fraction(f"{int(hours or 0) * 3600 + int(minutes or 0) * 60 + int(seconds)}")
        time += Fraction(int(decimals), 10 ** len(decimals)) if decimals else 0
        if time > MAX_SECONDS:
            raise self.fault(row, f"has {column} {text}, past the limit of 100 hours")
        return time

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Return the marks that the file's clear cases use, or else the delimiter's usual one."""
        times = (cells[column] for cells in self.rows.values() for column in ("start", "end"))
        clear = (_TIME.fullmatch(text) for text in times if not _GROUPED.fullmatch(text))
        usual = "," if self.delimiter == ";" else "."
        return {match[4] for match in clear if match and match[4]} or {usual}


def _header_key(cell: str) -> str:
    """Reduce "Start_Time (s)" to "starttime". Other units stay, and so match no column."""
    without_unit = re.sub(r"[(\[](s|secs?|seconds|[hms]+(:[ms]+)+)[)\]]", "", name_key(cell))
    return re.sub(r"[\W_]", "", without_unit)


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: {error}; check its quotes") from None


def read_sheet(path: Path, columns: Columns, required: Sequence[str]) -> Sheet:
    """Find the first row that names the required columns, and read the rows below it."""
    # Spaces after a closing quote are stray, and would be refused.
    text = re.sub(r'" +(?=[,;\t\n]|$)', '"', read_text(path, limit_mb=64))
    known = {header: name for name, headers in columns.items() for header in (name, *headers)}
    for delimiter in ",;\t":
        top = itertools.islice(_records(path, text[:100_000], delimiter, False), HEADER_ROWS)
        for row, cells in enumerate(top, 1):
            header = [known.get(_header_key(cell[:200])) for cell in cells]
            if all(name in header for name in required):
                return _read_below(path, text, delimiter, row, header, cells)
    raise InputError(
        f"{path}: none of its first {HEADER_ROWS} rows is a header with the columns "
        f"{', '.join(required)}"
    )


def _read_below(
    path: Path, text: str, delimiter: str, top: int, header: list[str | None], written: list[str]
) -> Sheet:
    names = [name for name in header if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}: row {top} has two columns for {twice[0]}; keep one")
    sheet = Sheet(path, delimiter, tuple(names), {}, [], [])
    filled: set[int] = set()
    for row, raw in enumerate(_records(path, text, delimiter, True), 1):
        cells = [_ESCAPE.sub("", tidy(cell)) for cell in raw]
        if row <= top or not any(cells):
            continue
        if any(cells[len(header) :]):
            hint = "; with decimal commas, separate cells by semicolons" * (delimiter == ",")
            sheet.faults.append(f"{path}: row {row} has more cells than the header{hint}")
            continue
        pairs = itertools.zip_longest(header, cells, fillvalue="")
        sheet.rows[row] = {name: cell for name, cell in pairs if name}
        filled.update(k for k, cell in enumerate(cells) if cell)
    sheet.unread.extend(tidy(written[k]) for k in sorted(filled) if not header[k])
    return sheet
