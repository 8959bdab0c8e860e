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
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from spirit.data.labels.tables import (
    HEADER_ROWS,
    Sheet,
    find_header,
    header_key,
    read_table,
    says_total,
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
    """A workbook's sheet.

    Attributes:
        units: Those that a column's formats show, as `0" min"` does.
        uncalculated: The rows, from 1, that have a formula whose value was never saved.
    """

    rows: Rows
    is_hidden: bool
    units: dict[int, str]
    uncalculated: list[int]


def read_sheets(path: Path, headers: Sequence[str]) -> list[Sheet]:
    """Read a workbook's tables, or a text file's. A header is the row with most of `headers`."""
    if path.suffix.lower() not in SUFFIXES:
        table = read_table(path, headers)
        return [table] if table.header else []
    pages = _read_workbook(path)
    tops = {name: find_header(page.rows, headers) for name, page in pages.items()}
    texts = {name: _text_at_top(page) for name, page in pages.items()}
    tables = [name for name in pages if tops[name].known >= 2]
    instructions = [text for name in pages if name not in tables for text in texts[name]]
    sheets, known = [], set(map(header_key, headers))
    for name, page in pages.items():
        if any(map(any, page.rows)):
            sheet = sheet_of(path, name if len(pages) > 1 else "", "", page.rows, tops[name].row)
            _add_units_to_header(sheet, page.units, known)
            _refuse_uncalculated(sheet, [row for row in page.uncalculated if row > tops[name].row])
            others = [text for other in tables if other != name for text in texts[other]]
            notes = [name, *instructions]
            sheets.append(
                replace(sheet, is_hidden=page.is_hidden, notes=notes, other_tables=others)
            )
    return sheets


def _add_units_to_header(sheet: Sheet, units: dict[int, str], known: set[str]) -> None:
    """Give a known column the unit that its cells' formats show, unless it states one."""
    for k, header in enumerate(sheet.header):
        if k in units and header_key(header) in known and not unit_of(header):
            sheet.header[k] += f" ({units[k]})"


def _text_at_top(page: Page) -> list[str]:
    """Return the first rows as text, with a colon between cells, as in `Unit: minutes`."""
    rows = ([cell.strip(": ") for cell in row if cell] for row in page.rows[:HEADER_ROWS])
    return [": ".join(row) for row in rows if row]


def _refuse_uncalculated(sheet: Sheet, rows: Sequence[int]) -> None:
    """Such a formula looks like an empty cell or a 0, and either has a meaning in a label's row."""
    rows = [row for row in rows if not any(map(says_total, sheet.cells.get(row, [])))]
    for row in rows:
        sheet.cells.pop(row, None)
    if rows:
        cause = (
            "has a formula whose value was never calculated, as happens when a script writes a "
            "workbook. Open the workbook in Excel and save it, or write values in place of formulas"
        )
        sheet.faults.append(str(sheet.fault(rows[0], cause)))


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
    workbook = ElementTree.fromstring(reader.archive.read(reader.parser.workbook_part_name))
    # XlsxWriter saves 0 for every formula, and asks with this flag that they be calculated.
    zeros_stand_in = any(part.get("fullCalcOnLoad") in ("1", "true") for part in workbook)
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
            merged, uncalculated = _merged_and_uncalculated(xml, zeros_stand_in)
        _fill_merged(rows, merged)
        words = ((k, word) for k, text in sorted(formats) for word in re.findall('"([^"]*)"', text))
        units = {k: word.strip() for k, word in words if unit_named(word)}
        pages[sheet.title] = Page(rows, sheet.sheet_state != "visible", units, uncalculated)
    return pages


def _merged_and_uncalculated(xml: IO[bytes], zeros_stand_in: bool) -> tuple[list[str], list[int]]:
    """Return a sheet's merged ranges, and its rows with an uncalculated formula.

    openpyxl tells of neither when it reads values in read-only mode.
    """
    merged, uncalculated, row = [], [], 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag.endswith("}mergeCell"):
            merged.append(element.get("ref"))
        elif element.tag.endswith("}row"):
            row = int(float(element.get("r", row + 1)))
            if any(_is_uncalculated(cell, zeros_stand_in) for cell in element):
                uncalculated.append(row)
            element.clear()
    return merged, uncalculated


def _is_uncalculated(cell: Element, zeros_stand_in: bool) -> bool:
    if len(cell) == 0 or not cell[0].tag.endswith("}f") or cell.get("t") == "inlineStr":
        return False
    value = cell.findtext("{*}v")
    if cell.get("t") == "str":
        # A formula that gives text may rightly give an empty one.
        return value is None
    return not value or (zeros_stand_in and value == "0")


def _fill_merged(rows: Rows, merged: Sequence[str]) -> None:
    """Give each row of a merged cell its value."""
    from openpyxl.utils import range_boundaries

    for left, top, _, bottom in map(range_boundaries, merged):
        if top <= len(rows) and left <= len(rows[top - 1]):
            for cells in filter(any, rows[top:bottom]):
                cells += [""] * (left - len(cells))
                cells[left - 1] = rows[top - 1][left - 1]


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
