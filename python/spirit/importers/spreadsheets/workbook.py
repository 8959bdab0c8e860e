"""The sheets of an Excel workbook, with their cells as text."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import IO, Any, NamedTuple

from defusedxml import ElementTree

from spirit.data.labels.tables import (
    HEADER_ROWS,
    Sheet,
    find_header,
    header_key,
    read_table,
    sheet_of,
)
from spirit.errors import InputError, first_line
from spirit.importers.spreadsheets.units import unit_named, unit_of

SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_MB = 64
MAX_CELLS = 2_000_000
# Marks a time whose cell shows no seconds: Excel takes a typed 1:30 for an hour and a half.
NO_SECONDS = " (h:mm)"

Rows = list[list[str]]


class Page(NamedTuple):
    """A workbook's sheet. `units` has those that a column's formats show, as `0" min"` does."""

    rows: Rows
    is_hidden: bool
    units: dict[int, str]


def read_sheets(path: Path, headers: Sequence[str]) -> list[Sheet]:
    """Read a workbook's tables, or a text file's. A header is the row with most of `headers`."""
    if path.suffix.lower() not in SUFFIXES:
        table = read_table(path, headers)
        return [table] if table.header else []
    pages = _read_workbook(path)
    tops = {name: find_header(page.rows, headers) for name, page in pages.items()}
    without_table = [page for name, page in pages.items() if tops[name].known < 2]
    instructions = [" ".join(row) for page in without_table for row in page.rows[:HEADER_ROWS]]
    sheets, known = [], set(map(header_key, headers))
    for name, page in pages.items():
        if any(map(any, page.rows)):
            sheet = sheet_of(path, name if len(pages) > 1 else "", "", page.rows, tops[name].row)
            for k, header in enumerate(sheet.header):
                if k in page.units and header_key(header) in known and not unit_of(header):
                    sheet.header[k] += f" ({page.units[k]})"
            notes = [name, *map(str.strip, instructions)]
            sheets.append(replace(sheet, is_hidden=page.is_hidden, notes=notes))
    return sheets


def _read_workbook(path: Path) -> dict[str, Page]:
    """Return each sheet by its name. A formula gives its saved value."""
    from openpyxl.reader.excel import ExcelReader

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MB << 20:
                raise InputError(f"{path}: unpacks past the limit of {MAX_UNPACKED_MB} MiB")
        with warnings.catch_warnings():
            # It warns of styles and extensions that it would lose in saving.
            warnings.simplefilter("ignore")
            # Only in read-only mode can a workbook be refused before it fills the memory.
            reader = ExcelReader(path, read_only=True, data_only=True, keep_links=False)
            with closing(reader.archive):
                reader.read()
                return _pages(path, reader)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile and of its parsers through.
        raise InputError(
            f"{path}: cannot be read as a workbook ({first_line(error)}); save it again as .xlsx, "
            "without a password"
        ) from None


def _pages(path: Path, reader: Any) -> dict[str, Page]:
    members = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
    pages = {}
    count = 0
    for sheet in reader.wb.worksheets:
        rows, formats = [], set()
        # Some programs store a wrong extent, which would cut rows off.
        sheet.reset_dimensions()
        for cells in sheet.iter_rows():
            count += max(len(cells), 1)
            if count > MAX_CELLS:
                raise InputError(f"{path}: is past the limit of {MAX_CELLS:,} cells")
            rows.append([_text(cell) for cell in cells])
            formats |= {
                (k, cell.number_format)
                for k, cell in enumerate(cells)
                if isinstance(cell.value, int | float)
            }
        with reader.archive.open(members[sheet.title]) as xml:
            _fill_merged(rows, xml)
        words = ((k, word) for k, text in sorted(formats) for word in re.findall('"([^"]*)"', text))
        units = {k: word.strip() for k, word in words if unit_named(word)}
        pages[sheet.title] = Page(rows, sheet.sheet_state != "visible", units)
    return pages


def _fill_merged(rows: Rows, xml: IO[bytes]) -> None:
    """Give each row of a merged cell its value. In read-only mode, openpyxl does not list those."""
    from openpyxl.utils import range_boundaries

    for _, element in ElementTree.iterparse(xml):
        if element.tag.endswith("}mergeCell"):
            left, top, _, bottom = range_boundaries(element.get("ref"))
            if top <= len(rows) and left <= len(rows[top - 1]):
                for cells in filter(any, rows[top:bottom]):
                    cells += [""] * (left - len(cells))
                    cells[left - 1] = rows[top - 1][left - 1]
        element.clear()


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if not isinstance(value, timedelta):
        return str(value)
    minutes, milliseconds = divmod(round(value.total_seconds() * 1000), 60_000)
    hours_and_minutes = f"{minutes // 60}:{minutes % 60:02}"
    if minutes and not milliseconds and "s" not in cell.number_format.lower():
        return hours_and_minutes + NO_SECONDS
    return f"{hours_and_minutes}:{milliseconds / 1000:06.3f}".removesuffix(".000")
