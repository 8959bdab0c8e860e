"""Finding the label files under a root, and choosing each one's parser."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spirit.datasets import workbook
from spirit.datasets.annotations import anvil, boris, cvat, elan, label_studio, sheets
from spirit.datasets.annotations.annotators import TEXT
from spirit.datasets.annotations.columns import Named
from spirit.datasets.annotations.rows import LabelTable
from spirit.datasets.annotations.videos import IMAGE, Videos
from spirit.datasets.annotations.xml_files import read_xml
from spirit.datasets.catalogue import FACTS
from spirit.datasets.joined import joining_places
from spirit.datasets.layout import MAX_DEPTH, holds_frames, visible
from spirit.datasets.records import Dataset
from spirit.datasets.spreadsheet import Sheet
from spirit.errors import InputError, first_line, some

_XML = {".anvil": anvil.read, ".eaf": elan.read, ".xml": cvat.read}
_OTHER_WORKBOOKS = (".xls", ".ods", ".numbers")
_NOT_READ = dict.fromkeys(_OTHER_WORKBOOKS, "save it as .xlsx") | {
    ".boris": "export its aggregated events from BORIS"
}
# What a parser raises on a file of another structure, or zipfile on a damaged or locked archive.
_MALFORMED = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
)


@dataclass
class LabelFiles:
    """Parses files one at a time, and keeps what they say beside labels.

    Attributes:
        columns: `data.columns`.
        catalogues: The tables that hold facts about videos.
        headers: Every column that was seen.
    """

    dataset: Dataset
    videos: Videos
    columns: Named
    catalogues: list[Sheet] = field(default_factory=list)
    headers: dict[str, None] = field(default_factory=dict)

    def tables(self, named: Path | None) -> Iterator[LabelTable]:
        """Yield the labels in the root or, if it has only reviews, in the folders below it too.

        If a file is `named`, yield only its labels.
        """
        found = False
        beside = visible(self.dataset.root)
        for path in dict.fromkeys([named, *beside] if named else beside):
            if path == named or not self._is_saved_as_csv(path, beside):
                wanted = not named or path == named
                for table in self._collecting(path, wanted, required=path == named):
                    found = found or not table.is_review
                    yield table
        if not found and not named and not any(p.is_error for p in self.dataset.problems):
            for path in _files_below(self.dataset.root, MAX_DEPTH - 1):
                yield from self._collecting(path, wanted=True, required=False)

    def _is_saved_as_csv(self, path: Path, beside: list[Path]) -> bool:
        is_workbook = path.suffix.lower() in (*workbook.SUFFIXES, *_OTHER_WORKBOOKS)
        if is_workbook and path.with_suffix(".csv") in beside:
            self.dataset.warn(f"{path}: is not read, since {path.stem}.csv is")
            return True
        return False

    def _collecting(self, path: Path, wanted: bool, required: bool) -> list[LabelTable]:
        """Parse a file, and note its fault. Files that are of no kind that we read give nothing."""
        suffix, tables = path.suffix.lower(), []
        try:
            if suffix in (*TEXT, *workbook.SUFFIXES) and path.is_file():
                tables = self._sheets(path, wanted)
            elif wanted and path.is_file():
                tables = self._export(path)
            if required and not tables:
                raise InputError(f"{path}: holds no labels in a form that is read")
        except InputError as error:
            if required or (wanted and not _is_incidental(path)):
                self.dataset.error(str(error))
            else:
                self.dataset.warn(f"{error}; the file was left out")
        for table in tables:
            self.headers |= dict.fromkeys(table.columns)
        return tables

    def _export(self, path: Path) -> list[LabelTable]:
        """Parse what an annotation tool has saved."""
        if advice := _NOT_READ.get(path.suffix.lower()):
            self.dataset.warn(f"{path}: is not read; if it holds labels, {advice}")
        try:
            table = _parse_export(self.dataset, path, self.videos)
        except InputError:
            raise
        except _MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(f"{path}: is not as its tool writes it: {cause}") from None
        if table and not table.rows:
            self.dataset.warn(f"{path}: holds no labels")
        return [table] if table and table.rows else []

    def _sheets(self, path: Path, wanted: bool) -> list[LabelTable]:
        """Sort a file's tables into those of labels, those of videos, and others."""
        tables = []
        for sheet in sheets.open_sheets(path, self.columns):
            self.headers |= dict.fromkeys(sheet.header)
            if boris.is_export(sheet) or sheets.holds_labels(sheet, self.columns):
                if wanted:
                    tables.append(self._labels(sheet))
            elif "video" in sheet.places:
                self._catalogue(sheet)
            elif wanted and path.suffix.lower() in (".csv", ".tsv"):
                raise InputError(sheets.no_times(sheet))
            elif len(sheet.header) > 1 and path.suffix.lower() != ".txt":
                which = f"sheet {sheet.name!r}" if sheet.name else "it"
                self.dataset.warn(f"{sheets.no_times(sheet)}. Until then {which} is left out")
        return tables

    def _labels(self, sheet: Sheet) -> LabelTable:
        if not sheet.cells and not sheet.faults:
            raise InputError(f"{sheet.path}: has no rows below its header")
        self._tidy(sheet)
        if boris.is_export(sheet):
            return boris.read(self.dataset, sheet, self.videos)
        if "video" in sheet.places and sheet.places.keys() & FACTS.keys():
            self.catalogues.append(sheet)
        return sheets.label_table(self.dataset, sheet, self.videos)

    def _catalogue(self, sheet: Sheet) -> None:
        self._tidy(sheet)
        self.catalogues.append(sheet)
        read = {sheet.places.get(column) for column in ("video", *FACTS)}
        if sheet.path.name == "videos.csv":
            read |= set(joining_places(sheet).values())
        if unread := [name for k, name in enumerate(sheet.header) if name and k not in read]:
            self.dataset.warn(
                f"{sheet.path}: is taken as a list of videos, and not of labels. These "
                f"columns are not read: {some(unread, 20)}. See data.columns to name them"
            )

    def _tidy(self, sheet: Sheet) -> None:
        for fault in sheet.faults:
            self.dataset.error(fault)
        sheets.tidy_rows(self.dataset, sheet, self.videos)


def _is_incidental(path: Path) -> bool:
    """Whether a file may well be something else than labels: text, or a workbook beside a CSV."""
    if path.suffix.lower() in workbook.SUFFIXES:
        return any(other.suffix.lower() == ".csv" for other in visible(path.parent))
    return path.suffix.lower() == ".txt"


def _parse_export(dataset: Dataset, path: Path, videos: Videos) -> LabelTable | None:
    suffix = path.suffix.lower()
    if suffix == ".json" and label_studio.is_export(_head(path)):
        return label_studio.read(dataset, path, videos)
    if suffix in _XML and (suffix != ".xml" or b"<annotations" in _head(path)):
        with path.open("rb") as file:
            return _XML[suffix](path, read_xml(path, file), videos)
    if suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "annotations.xml" in archive.namelist():
                with archive.open("annotations.xml") as member:
                    return cvat.read(path, read_xml(path, member), videos)
    return None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16)


def _files_below(folder: Path, depth: int) -> Iterator[Path]:
    for inner in visible(folder):
        is_open = inner.is_dir() and os.access(inner, os.R_OK | os.X_OK)
        # A run holds predictions, which are no labels.
        if is_open and not (inner / "run.json").exists():
            files = visible(inner)
            yield from (path for path in files if not IMAGE.fullmatch(path.name))
            if depth > 1 and not holds_frames(inner):
                yield from _files_below(inner, depth - 1)
