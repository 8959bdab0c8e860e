"""CSV files and workbooks as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from spirit.data import workbook
from spirit.data.classes import name_key, tidy
from spirit.errors import InputError, some
from spirit.storage.files import read_text

HEADER_ROWS = 50
# A leading apostrophe keeps a spreadsheet from running text as a formula, and is no part of it.
_ESCAPE = re.compile(r"^'(?=['\s]*[=+@-])")

# For each column, the headers that may stand for it beside its name, the likeliest first.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """A table with tidied cells.

    Attributes:
        name: Its name in a workbook.
        delimiter: What parts its cells in a text file.
        above: The rows above the header.
        header: The header as written.
        cells: The rows below it that hold anything, by their number in the file.
        faults: A message for each row that was left out of `cells`.
        places: Where each column that was looked for and found stands in a row.
    """

    path: Path
    name: str
    delimiter: str
    above: list[list[str]]
    header: list[str]
    cells: dict[int, list[str]]
    faults: list[str]
    places: dict[str, int]

    @cached_property
    def rows(self) -> dict[int, dict[str, str]]:
        """The cells of the columns that were looked for."""
        return {
            row: {column: cells[place] for column, place in self.places.items()}
            for row, cells in self.cells.items()
        }

    def where(self, row: int) -> str:
        return f"row {row} of sheet {self.name!r}" if self.name else f"row {row}"

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}: {self.where(row)} {cause}")


@lru_cache(maxsize=1 << 12)
def header_key(cell: str) -> str:
    """Reduce "Start_Time (s)" to "starttime". Other units stay, as in "starttimems"."""
    seconds = r"[(\[](s|secs?|seconds|[hms]+(:[msf]+)+(\.\w+)?)[)\]]"
    return re.sub(r"[\W_]", "", re.sub(seconds, "", name_key(cell[:200])))


def headers_of(columns: Columns) -> list[str]:
    return [header for column, others in columns.items() for header in (column, *others)]


def find_columns(path: Path, header: Sequence[str], columns: Columns) -> dict[str, int]:
    """Return the place of each column that a header has. No place serves two columns."""
    keys = [header_key(cell) for cell in header]
    places: dict[str, int] = {}
    for column, others in columns.items():
        for wanted in map(header_key, (column, *others)):
            found = [k for k, key in enumerate(keys) if key == wanted and k not in places.values()]
            if len(found) > 1:
                raise InputError(f"{path}: has two columns for {column}; keep one")
            if found:
                places[column] = found[0]
                break
    return places


def read_sheet(path: Path, columns: Columns, required: Sequence[str]) -> Sheet:
    """Read the first table in a file that has the required columns."""
    sheets = read_sheets(path, headers_of(columns))
    for sheet in sheets:
        sheet.places.update(find_columns(path, sheet.header, columns))
        if all(column in sheet.places for column in required):
            return sheet
    found = f"; it has {some(sheets[0].header, 20)}" if sheets else ""
    raise InputError(
        f"{path}: none of its first {HEADER_ROWS} rows is a header with the columns "
        f"{', '.join(required)}{found}"
    )


def read_sheets(path: Path, headers: Iterable[str]) -> list[Sheet]:
    """Read a text file's table, or a workbook's. The header is the row with most of `headers`."""
    known = set(map(header_key, headers))
    if path.suffix.lower() in workbook.SUFFIXES:
        pages = workbook.read_workbook(path)
        sheets = [
            _sheet(path, name if len(pages) > 1 else "", "", rows, _header_row(rows, known)[1])
            for name, rows in pages.items()
            if any(map(any, rows))
        ]
    else:
        # Spaces after a closing quote are stray, and would be refused.
        text = re.sub(r'" +(?=[,;\t\n]|$)', '"', read_text(path, limit_mb=64))
        tops = {
            delimiter: _header_row(_records(path, text[:100_000], delimiter, False), known)
            for delimiter in ",;\t"
        }
        delimiter = max(tops, key=lambda delimiter: tops[delimiter][0])
        if tops[delimiter][0][1] < 2 and path.suffix.lower() == ".txt":
            delimiter = " "
            tops[" "] = _header_row(_records(path, text[:100_000], " ", False), known)
        fit, top = tops[delimiter]
        records = _records(path, text, delimiter, strict=fit[0] > 0 and delimiter != " ")
        sheets = [_sheet(path, "", delimiter, records, top)] if top else []
    return sheets


def _header_row(records: Iterable[list[str]], known: set[str]) -> tuple[tuple[int, int], int]:
    """Return how well the best header fits, as known columns and then all, and its row number."""
    best, top = (0, 0), 0
    for row, cells in enumerate(itertools.islice(records, HEADER_ROWS), 1):
        fit = (len(known.intersection(map(header_key, cells))), sum(map(bool, cells)))
        if fit[0] > best[0] or (not best[0] and fit > best):
            best, top = fit, row
    return best, top


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: {error}; check its quotes") from None


@lru_cache(maxsize=1 << 12)
def tidied(cell: str) -> str:
    return _ESCAPE.sub("", tidy(cell))


def _sheet(path: Path, name: str, delimiter: str, records: Iterable[list[str]], top: int) -> Sheet:
    sheet = Sheet(path, name, delimiter, [], [], {}, [], {})
    width = 0
    for row, raw in enumerate(records, 1):
        cells = [cell if cell.isdigit() else tidied(cell) for cell in raw]
        if row < top:
            sheet.above.append(cells)
        elif row == top:
            sheet.header.extend(cells)
            width = len(cells)
        elif not any(cells) or cells == sheet.header:
            continue
        elif len(cells) == width:
            sheet.cells[row] = cells
        elif delimiter and any(cells[width:]):
            hint = "; with decimal commas, separate cells by semicolons" if delimiter == "," else ""
            sheet.faults.append(f"{path}: row {row} has more cells than the header{hint}")
        else:
            sheet.cells[row] = cells[:width] + [""] * (width - len(cells))
    return sheet
