"""Finding the label files under a root, and choosing each one's parser."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from spirit.data import workbook
from spirit.data.catalogue import FACTS
from spirit.data.layout import MAX_DEPTH, is_hidden
from spirit.data.records import Dataset
from spirit.data.spreadsheet import Sheet
from spirit.errors import InputError, first_line, some
from spirit.importers import anvil, boris, cvat, elan, label_studio, sheets, unread, via
from spirit.importers.columns import Named
from spirit.importers.rows import LabelTable
from spirit.importers.videos import Videos
from spirit.importers.xml_files import read_xml
from spirit.storage.outputs import written_by

_TEXT = (".csv", ".tsv", ".txt", ".tab")
_XML = {".anvil": anvil.read, ".eaf": elan.read, ".xml": cvat.read}
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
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
        catalogues: The tables of videos.
        with_facts: The tables of labels that also hold facts about videos.
        headers: Every column that was seen.
    """

    dataset: Dataset
    videos: Videos
    columns: Named
    catalogues: list[Sheet] = field(default_factory=list)
    with_facts: list[Sheet] = field(default_factory=list)
    headers: dict[str, None] = field(default_factory=dict)

    def tables(self, named: Path | None) -> Iterator[LabelTable]:
        """Yield the labels in the root and the folders below it, or those of a `named` file."""
        root, predicted = self.dataset.root, []
        if named:
            yield from self._collecting(named, is_named=True)
        for path in self._files(root, 1 if named else MAX_DEPTH):
            if named:
                if path != named and _is_table(path):
                    self._catalogues_in(path)
            elif _is_table(path) and written_by(path) not in (None, "predict"):
                continue
            else:
                for table in self._collecting(path, is_named=False):
                    if table.rows and all(row.maker == "model" for row in table.rows):
                        predicted.append(path.relative_to(root))
                    else:
                        yield table
        if predicted:
            self.dataset.warn(
                f"{root}: a model's predictions are no labels, so nothing is read from "
                f"{some(predicted)}. Check them with `spirit review`, or name the file itself to "
                "`spirit summary`"
            )

    def _files(self, folder: Path, depth: int) -> Iterator[Path]:
        """Yield what may be a label file. Runs and folders of predicted phases have none."""
        with os.scandir(folder) as entries:
            names = sorted(e.name for e in entries if not e.name.lower().endswith(_PICTURES))
        if folder != self.dataset.root and "run.json" in names:
            return
        if "about.json" in names and b"spirit-phase-predictions" in _head(folder / "about.json"):
            self.dataset.warn(f"{folder}: holds a model's predictions, which are no labels")
            ours = ("about.json", "-phase.txt", "-scores.csv", "doubts.csv")
            names = [name for name in names if not name.endswith(ours)]
        for path in (folder / name for name in names if not is_hidden(name)):
            written = path.relative_to(self.dataset.root).as_posix()
            ignored = (pattern.strip("/") for pattern in self.videos.answers.ignore)
            if any(written == pattern or fnmatch(written, pattern) for pattern in ignored):
                continue
            if path.is_file():
                yield path
            elif depth > 1 and path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                yield from self._files(path, depth - 1)

    def _collecting(self, path: Path, is_named: bool) -> list[LabelTable]:
        """Parse a file, and note its fault."""
        try:
            tables = self._sheets(path) if _is_table(path) else self._export(path)
            if is_named and not tables:
                raise InputError(f"{path}: holds no labels in a form that is read")
            self._require_own_video(path, {row.video for table in tables for row in table.rows})
        except InputError as error:
            self._refuse(path, str(error), offers_to_ignore=not is_named)
            return []
        for table in tables:
            self.headers |= dict.fromkeys(table.columns)
        return tables

    def _require_own_video(self, path: Path, labelled: set[str]) -> None:
        """A file that was copied for the next video may still name the last."""
        files = [self.videos.file(id) for id in (path.stem, *labelled)]
        if len(files) == 2 and all(isinstance(f, Path) for f in files) and files[0] != files[1]:
            raise InputError(
                f"{path}: is named for the video {path.stem}, but labels {some(labelled)}; mend "
                "the video's name in it, or rename it"
            )

    def _refuse(self, path: Path, message: str, offers_to_ignore: bool = True) -> None:
        option = self.videos.answers.ignoring(path.relative_to(self.dataset.root).as_posix())
        self.dataset.error(
            f"{message}. To go on without it: {option}" if offers_to_ignore else message
        )

    def _export(self, path: Path) -> list[LabelTable]:
        """Parse what an annotation tool has saved, or say what else the file may be."""
        problems = len(self.dataset.problems)
        try:
            table = _parse_export(self.dataset, path, self.videos)
        except InputError:
            raise
        except _MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(f"{path}: is not as its tool writes it: {cause}") from None
        if table:
            if not table.rows and len(self.dataset.problems) == problems:
                self.dataset.warn(f"{path}: holds no labels")
            return [table] if table.rows else []
        is_structured = path.suffix.lower() in (".json", ".xml") and path.name != "classes.json"
        advice = unread.by_content(_head(path)) if is_structured else unread.by_suffix(path)
        if advice and not written_by(path):
            cure, is_likely = advice
            if is_likely:
                raise InputError(f"{path}: looks like labels, in a form that is not read; {cure}")
            self.dataset.warn(f"{path}: is not read; if it holds labels, {cure}")
        return []

    def _sheets(self, path: Path) -> list[LabelTable]:
        """Sort a file's tables into those of labels, those of videos, and others."""
        is_text = path.suffix.lower() == ".txt"
        try:
            found = sheets.open_sheets(path, self.columns)
        except InputError as error:
            # Notes are saved in any encoding, and with any quotes.
            if not is_text or self._is_named_as_labels(path):
                raise
            self.dataset.warn(f"{error}; the file was left out")
            return []
        tables = []
        for sheet in found:
            self.headers |= dict.fromkeys(sheet.header)
            if sheets.holds_scores(sheet):
                self.dataset.warn(f"{path}: holds a model's scores, which are no labels")
            elif boris.is_export(sheet) or sheets.holds_labels(sheet, self.columns):
                # A template that nobody has filled in says nothing.
                if sheet.cells or sheet.faults:
                    tables.append(self._labels(sheet))
                elif len(found) == 1:
                    self.dataset.warn(f"{path}: has no rows below its header")
            elif "video" in sheet.places:
                self._catalogue(sheet)
            elif unread.lacks_header(sheet) and (sheet.cells or self._is_named_as_labels(path)):
                raise InputError(
                    f"{path}: has no header to say what its columns are. Add a first row such as "
                    "`start end phase` or `start_frame end_frame phase`, parted as its cells are"
                )
            elif path.suffix.lower() in (".csv", ".tsv") and (
                path.parent == self.dataset.root or self._is_named_as_labels(path)
            ):
                raise InputError(sheets.no_times(sheet))
            elif (len(sheet.header) > 1 and not is_text) or self._is_named_as_labels(path):
                which = f"sheet {sheet.name!r}" if sheet.name else "it"
                self.dataset.warn(f"{sheets.no_times(sheet)}. Until then {which} is left out")
        return tables

    def _is_named_as_labels(self, path: Path) -> bool:
        stem = path.stem.lower()
        is_video = self.videos.path(stem) or self.videos.in_name(stem)
        return bool(is_video) or any(word in stem for word in ("label", "phase", "annot"))

    def _labels(self, sheet: Sheet) -> LabelTable:
        self._tidy(sheet)
        if boris.is_export(sheet):
            return boris.read(self.dataset, sheet, self.videos)
        if "video" in sheet.places and sheet.places.keys() & FACTS.keys():
            self.with_facts.append(sheet)
        return sheets.label_table(self.dataset, sheet, self.videos)

    def _catalogues_in(self, path: Path) -> None:
        try:
            found = sheets.open_sheets(path, self.columns)
        except InputError as error:
            self.dataset.warn(f"{error}; the file was left out")
            return
        for sheet in found:
            self.headers |= dict.fromkeys(sheet.header)
            is_other = sheets.holds_scores(sheet) or sheets.holds_labels(sheet, self.columns)
            if "video" in sheet.places and not is_other:
                self._catalogue(sheet)

    def _catalogue(self, sheet: Sheet) -> None:
        self._tidy(sheet)
        self.catalogues.append(sheet)
        if sheet.path.stem.lower() != "videos" and not sheet.places.keys() & FACTS.keys():
            self.dataset.warn(
                f"{sheets.no_times(sheet)}. Until then it is taken as a list of videos"
            )

    def _tidy(self, sheet: Sheet) -> None:
        for fault in sheet.faults:
            self.dataset.error(fault)
        sheets.tidy_rows(self.dataset, sheet, self.videos)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_TEXT, *workbook.SUFFIXES)


def _parse_export(dataset: Dataset, path: Path, videos: Videos) -> LabelTable | None:
    suffix = path.suffix.lower()
    if suffix == ".json" and via.is_project(_head(path)):
        return via.read(path, videos)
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
