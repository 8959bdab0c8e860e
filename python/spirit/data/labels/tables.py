"""Tables in text files, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from spirit.data.labels.classes import name_key, tidy
from spirit.errors import InputError, some
from spirit.storage.files import read_text

HEADER_ROWS = 50
# A leading apostrophe keeps a spreadsheet from running text as a formula, and is no part of it.
_ESCAPE = re.compile(r"^'(?=['\s]*[=+@-])")
_TOTAL = re.compile(
    r"(grand |sub-?)?totals?( time| duration)?|sum|mean|average|gesamt|summe|totale|totaal"
)

# For each column, the headers that may stand for it beside its name, the likeliest first.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """A table with tidied cells.

    Attributes:
        name: Its name in a workbook that has several.
        delimiter: What parts its cells in a text file.
        above: The rows above the header.
        header: The header as written.
        cells: The rows below it that hold anything, by their number in the file.
        faults: A message for each row that was left out of `cells`.
        places: Where each column that was looked for and found stands in a row.
        is_hidden: A workbook does not show it.
        notes: A workbook's other text about it, such as its name and a sheet of instructions.
        other_tables: The text at the top of a workbook's other tables, which may be about it.
        remarks: The text of rows such as `Note:,times are in minutes`, once they have been found.
    """

    path: Path
    name: str
    delimiter: str
    above: list[list[str]]
    header: list[str]
    cells: dict[int, list[str]]
    faults: list[str]
    places: dict[str, int]
    is_hidden: bool = False
    notes: Sequence[str] = ()
    other_tables: Sequence[str] = ()
    remarks: list[str] = field(default_factory=list)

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


def says_total(cell: str) -> bool:
    """Whether a cell marks a row that sums up the others, as "Total:" does."""
    return not cell.isdigit() and bool(_TOTAL.fullmatch(name_key(cell).rstrip(": ")))


def headers_of(columns: Columns) -> list[str]:
    return [header for column, others in columns.items() for header in (column, *others)]


def find_columns(path: Path, header: Sequence[str], columns: Columns) -> dict[str, int]:
    """Return the place of each column that a header has. No place serves two columns."""
    keys = [header_key(cell) for cell in header]
    places: dict[str, int] = {}
    for column, others in columns.items():
        for wanted in filter(keys.__contains__, map(header_key, (column, *others))):
            found = [k for k, key in enumerate(keys) if key == wanted and k not in places.values()]
            if len(found) > 1:
                raise InputError(f"{path}: has two columns for {column}; keep one")
            if found:
                places[column] = found[0]
                break
    return places


def read_sheet(path: Path, columns: Columns, required: Sequence[str]) -> Sheet:
    """Read a text file's table, which must have the required columns."""
    return with_columns(path, [read_table(path, headers_of(columns))], columns, required)


def with_columns(
    path: Path, sheets: Sequence[Sheet], columns: Columns, required: Sequence[str]
) -> Sheet:
    """Return the first of a file's tables that has the required columns."""
    for sheet in sheets:
        sheet.places.update(find_columns(path, sheet.header, columns))
        if all(column in sheet.places for column in required):
            return sheet
    found = f"; it has {some(sheets[0].header, 20)}" if sheets and sheets[0].header else ""
    raise InputError(
        f"{path}: none of its first {HEADER_ROWS} rows is a header with the columns "
        f"{', '.join(required)}{found}"
    )


def read_table(path: Path, headers: Sequence[str]) -> Sheet:
    """Read a text file's table. Its header is the row with the most of `headers`."""
    # Spaces after a closing quote are stray, and would be refused.
    text = re.sub(r'" +(?=[,;\t\n]|$)', '"', read_text(path, limit_mb=64))
    delimiter = find_delimiter(text, headers, may_be_space=path.suffix.lower() == ".txt")
    header = find_header(_top_rows(text, delimiter), headers)
    # A file with no known header may be notes, with any quotes.
    strict = header.known > 0 and delimiter != " "
    return sheet_of(path, "", delimiter, _records(path, text, delimiter, strict), header.row)


def find_delimiter(text: str, headers: Sequence[str] = (), may_be_space: bool = False) -> str:
    """Return the delimiter that reveals the most of `headers`, or else splits the most rows."""

    def fit(delimiter: str) -> tuple[int, int]:
        rows = _top_rows(text, delimiter)
        return find_header(rows, headers).known, sum(len(cells) > 1 for cells in rows)

    fits = {delimiter: fit(delimiter) for delimiter in "\t;,"}
    best = max(fits, key=fits.__getitem__)
    if may_be_space:
        known, split = fit(" ")
        # Names hold spaces too, so spaces must do clearly better.
        if not fits[best][0] and (known > 1 or split > 2 * fits[best][1]):
            return " "
    return best if fits[best][1] else ","


class Header(NamedTuple):
    """A header's row from 1, and how many of its cells are known columns, and are filled."""

    row: int
    known: int
    cells: int


def find_header(rows: Iterable[list[str]], headers: Sequence[str]) -> Header:
    """Return the first row with the most of `headers` or, if none has any, the fullest."""
    keys = set(map(header_key, headers))
    best = Header(0, 0, 0)
    for row, cells in enumerate(itertools.islice(rows, HEADER_ROWS), 1):
        header = Header(row, len(keys.intersection(map(header_key, cells))), sum(map(bool, cells)))
        if header.known > best.known or (not best.known and header.cells > best.cells):
            best = header
    return best


def _top_rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
    return list(itertools.islice(reader, HEADER_ROWS))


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


def sheet_of(
    path: Path, name: str, delimiter: str, records: Iterable[list[str]], top: int
) -> Sheet:
    """Tidy the cells of a table whose header is in row `top`, from 1."""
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
