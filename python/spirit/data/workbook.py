"""The cells of an Excel workbook, as text."""

from __future__ import annotations

import re
import warnings
import zipfile
from contextlib import closing
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from spirit.errors import InputError, first_line

SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_MB = 64
MAX_CELLS = 2_000_000
# Marks a time whose cell shows no seconds: Excel takes a typed 1:30 for an hour and a half.
NO_SECONDS = " (h:mm)"


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    """Return each sheet's rows by its name; a hidden one has none. A formula gives its value."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MB << 20:
                raise InputError(f"{path}: unpacks past the limit of {MAX_UNPACKED_MB} MiB")
        with warnings.catch_warnings():
            # It warns of styles and extensions that it would lose in saving.
            warnings.simplefilter("ignore")
            book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                return _sheets(path, book)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile and of its parsers through.
        raise InputError(
            f"{path}: cannot be read as a workbook ({first_line(error)}); save it again as .xlsx, "
            "without a password"
        ) from None


def _sheets(path: Path, book: Any) -> dict[str, list[list[str]]]:
    sheets: dict[str, list[list[str]]] = {}
    count = 0
    for sheet in book.worksheets:
        rows = sheets[sheet.title] = []
        if sheet.sheet_state != "visible":
            continue
        # Some programs store a wrong extent, which would cut rows off.
        sheet.reset_dimensions()
        for cells in sheet.iter_rows():
            count += max(len(cells), 1)
            if count > MAX_CELLS:
                raise InputError(f"{path}: is past the limit of {MAX_CELLS:,} cells")
            rows.append([_text(cell) for cell in cells])
        _fill_merged(rows, sheet)
    return sheets


def _fill_merged(rows: list[list[str]], sheet: Any) -> None:
    """Give each row of a merged cell its value. In read-only mode, openpyxl does not list those."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as file:
        ranges = re.findall(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', file.read())
    for text in ranges:
        left, top, _, bottom = range_boundaries(text.decode())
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
