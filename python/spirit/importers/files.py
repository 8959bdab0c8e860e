"""Finding the label files under a root, and choosing each one's parser.

Every other file that could hold labels is named, in an error or in a notice.
"""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from spirit.data.labels.tables import Sheet
from spirit.data.records import Dataset
from spirit.data.sources.layout import MAX_DEPTH, is_hidden
from spirit.errors import InputError, first_line, some
from spirit.importers import unread
from spirit.importers.columns import Named
from spirit.importers.facts import FACTS
from spirit.importers.formats import anvil, boris, cvat, elan, label_studio, via
from spirit.importers.formats.xml_files import read_xml
from spirit.importers.label_file import LabelFile
from spirit.importers.spreadsheets import headers, sheets, workbook
from spirit.importers.videos import Videos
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
        video_lists: The tables with a row for each video, such as videos.csv.
        with_facts: The tables of labels that also hold facts about videos.
        headers: Every column that was seen.
    """

    dataset: Dataset
    videos: Videos
    columns: Named
    video_lists: list[Sheet] = field(default_factory=list)
    with_facts: list[Sheet] = field(default_factory=list)
    headers: dict[str, None] = field(default_factory=dict)

    def read(self, named: Path | None) -> Iterator[LabelFile]:
        """Yield the labels in the root and the folders below it, or those of a `named` file."""
        root = self.dataset.root
        if named:
            yield from self._parse(named, is_named=True)
            for path in self._paths(root, depth=None):
                if path != named and _is_table(path):
                    self._video_lists_in(path)
            return
        predicted = []
        for path in self._paths(root, MAX_DEPTH):
            if _is_table(path) and written_by(path) not in (None, "predict"):
                continue
            for file in self._parse(path, is_named=False):
                if {interval.maker for interval in file.intervals()} == {"model"}:
                    predicted.append(path.relative_to(root))
                else:
                    yield file
        if predicted:
            self.dataset.warn(
                f"{root}: a model's predictions are no labels, so nothing is read from "
                f"{some(predicted)}. Check them with `spirit review`, or name the file itself to "
                "`spirit summary`"
            )

    def _paths(self, folder: Path, depth: int | None) -> Iterator[Path]:
        """Yield what may be a label file, in `depth` levels of folders or in this one alone."""
        with os.scandir(folder) as entries:
            names = sorted(e.name for e in entries if not e.name.lower().endswith(_PICTURES))
        if folder != self.dataset.root and "run.json" in names:
            return
        if "about.json" in names and b"spirit-phase-predictions" in _head(folder / "about.json"):
            self.dataset.warn(f"{folder}: holds a model's predictions, which are no labels")
            ours = ("about.json", "-phase.txt", "-scores.csv", "doubts.csv")
            names = [name for name in names if not name.endswith(ours)]
        paths = [folder / name for name in names if not is_hidden(name)]
        paths = [path for path in paths if not self._is_ignored(path)]
        if depth == 0:
            if not all(map(unread.holds_no_labels, paths)):
                self.dataset.warn(
                    f"{folder}: is not searched for labels, because it lies {MAX_DEPTH} folders "
                    f"below {self.dataset.root}. Move any labels in it further up"
                )
            return
        for path in paths:
            if not os.access(path, os.R_OK | os.X_OK if path.is_dir() else os.R_OK):
                if depth and not unread.holds_no_labels(path):
                    self.dataset.warn(f"{path}: cannot be opened, so no labels are read from it")
            elif path.is_file():
                yield path
            elif depth and path.is_dir():
                yield from self._paths(path, depth - 1)

    def _is_ignored(self, path: Path) -> bool:
        written = path.relative_to(self.dataset.root).as_posix()
        patterns = (pattern.strip("/") for pattern in self.videos.answers.ignore)
        return any(written == pattern or fnmatch(written, pattern) for pattern in patterns)

    def _parse(self, path: Path, is_named: bool) -> list[LabelFile]:
        """Parse a file, and note its fault."""
        try:
            files = self._sheets(path) if _is_table(path) else self._export(path)
            if is_named and not files:
                raise InputError(
                    f"{path}: holds no labels in a form that is read; {unread.cure(path)}"
                )
            self._require_own_video(path, {video for file in files for video in file.videos})
        except InputError as error:
            self.dataset.error(str(error) if is_named else self._with_way_out(str(error), path))
            return []
        for file in files:
            self.headers |= file.columns
        return files

    def _require_own_video(self, path: Path, labelled: set[str]) -> None:
        """A file that was copied for the next video may still name the last."""
        files = [self.videos.file(id) for id in (path.stem, *labelled)]
        if len(files) == 2 and all(isinstance(f, Path) for f in files) and files[0] != files[1]:
            raise InputError(
                f"{path}: is named for the video {path.stem}, but labels {some(labelled)}. Correct "
                "the video's name in it, or rename it"
            )

    def _with_way_out(self, message: str, path: Path) -> str:
        option = self.videos.answers.ignoring(path.relative_to(self.dataset.root).as_posix())
        return f"{message}. To go on without it, give {option}"

    def _export(self, path: Path) -> list[LabelFile]:
        """Parse what an annotation tool has saved, or say that the file is not read."""
        if unread.holds_no_labels(path) or written_by(path):
            return []
        problems = len(self.dataset.problems)
        try:
            file = _parse_export(self.dataset, path, self.videos)
        except InputError:
            raise
        except _MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(
                f"{path}: is not as its tool writes it: {cause}. Export the labels again, or "
                f"{unread.AS_A_TABLE}"
            ) from None
        if file and file.tiers:
            return [file]
        if file:
            if len(self.dataset.problems) == problems:
                self.dataset.warn(f"{path}: holds no labels")
        elif unread.likely_holds_labels(path, _head(path)):
            raise InputError(
                f"{path}: looks like labels, in a form that is not read; {unread.cure(path)}"
            )
        elif not unread.is_split_file(_head(path)):
            self.dataset.warn_unread(path, unread.cure(path))
        return []

    def _sheets(self, path: Path) -> list[LabelFile]:
        """Sort a file's tables into those of labels, those of videos, and others."""
        try:
            found = headers.open_sheets(path, self.columns)
        except InputError as error:
            # Notes are saved in any encoding, and with any quotes.
            if path.suffix.lower() != ".txt" or self._is_named_as_labels(path):
                raise
            self.dataset.warn(f"{error}; the file was left out")
            return []
        files = []
        for sheet in found:
            if sheet.name and self._is_ignored(_sheet_path(sheet)):
                continue
            self.headers |= dict.fromkeys(sheet.header)
            holds_labels = boris.is_export(sheet) or headers.holds_labels(sheet, self.columns)
            if sheet.is_hidden:
                self._name_hidden(sheet, holds_labels)
            elif headers.holds_scores(sheet):
                self.dataset.warn(f"{path}: holds a model's scores, which are no labels")
            elif holds_labels:
                # A template that nobody has filled in says nothing.
                if sheet.cells or sheet.faults:
                    files.append(self._labels(sheet))
                elif len(found) == 1:
                    self.dataset.warn(f"{path}: has no rows below its header")
            elif "video" in sheet.places:
                self._video_list(sheet)
            else:
                self._name_unread(sheet)
        return files

    def _name_hidden(self, sheet: Sheet, holds_labels: bool) -> None:
        """A hidden sheet may be the rest of the labels, or an old version of them."""
        if sheet.cells and holds_labels:
            message = f"{sheet.path}: its sheet {sheet.name!r} holds labels, but is hidden. To use "
            message += "them, unhide the sheet"
            self.dataset.error(self._with_way_out(message, _sheet_path(sheet)))
        elif sheet.cells:
            self.dataset.warn(
                f"{sheet.path}: its sheet {sheet.name!r} is hidden, and is not read. If it holds "
                "labels, unhide it"
            )

    def _name_unread(self, sheet: Sheet) -> None:
        """Refuse a table that probably holds labels, and give a notice for any other."""
        path = sheet.path
        is_named_as_labels = self._is_named_as_labels(path)
        if unread.lacks_header(sheet) and (sheet.cells or is_named_as_labels):
            cause = (
                "has no header to say what its columns are. Add a first row such as "
                "`start end phase` or `start_frame end_frame phase`"
            )
            if not sheet.name:
                raise InputError(f"{path}: {cause}, with the same separator as its other rows")
            message = f"{path}: its sheet {sheet.name!r} {cause}"
            self.dataset.error(self._with_way_out(message, _sheet_path(sheet)))
            return
        is_csv = path.suffix.lower() in (".csv", ".tsv")
        if is_csv and (path.parent == self.dataset.root or is_named_as_labels):
            raise InputError(headers.no_times(sheet))
        is_one_line_of_prose = not sheet.cells and not re.search(r"\d", "".join(sheet.header))
        which = f"its sheet {sheet.name!r}" if sheet.name else "it"
        if len(sheet.header) > 1 and (path.suffix.lower() != ".txt" or is_named_as_labels):
            self.dataset.warn(f"{headers.no_times(sheet)}. Until then {which} is left out")
        elif not is_one_line_of_prose and not unread.holds_no_labels(path):
            self.dataset.warn(
                f"{path}: {which} has no header with times, and is not read; if it holds labels, "
                f"{unread.AS_A_TABLE}"
            )

    def _is_named_as_labels(self, path: Path) -> bool:
        stem = path.stem.lower()
        is_video = self.videos.path(stem) or self.videos.in_name(stem)
        return bool(is_video) or any(word in stem for word in ("label", "phase", "annot"))

    def _labels(self, sheet: Sheet) -> LabelFile:
        self._tidy(sheet)
        if boris.is_export(sheet):
            return boris.read(self.dataset, sheet, self.videos)
        if "video" in sheet.places and sheet.places.keys() & FACTS.keys():
            self.with_facts.append(sheet)
        return sheets.read(self.dataset, sheet, self.videos)

    def _video_lists_in(self, path: Path) -> None:
        try:
            found = headers.open_sheets(path, self.columns)
        except InputError as error:
            self.dataset.warn(f"{error}; the file was left out")
            return
        for sheet in found:
            self.headers |= dict.fromkeys(sheet.header)
            is_other = headers.holds_scores(sheet) or headers.holds_labels(sheet, self.columns)
            if "video" in sheet.places and not is_other and not sheet.is_hidden:
                self._video_list(sheet)

    def _video_list(self, sheet: Sheet) -> None:
        self._tidy(sheet)
        self.video_lists.append(sheet)
        if sheet.path.stem.lower() != "videos" and not sheet.places.keys() & FACTS.keys():
            self.dataset.warn(
                f"{headers.no_times(sheet)}. Until then it is taken as a list of videos"
            )

    def _tidy(self, sheet: Sheet) -> None:
        for fault in sheet.faults:
            self.dataset.error(fault)
        sheets.tidy_rows(self.dataset, sheet, self.videos)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_TEXT, *workbook.SUFFIXES)


def _sheet_path(sheet: Sheet) -> Path:
    """Return what names one sheet in `data.format_options.ignore`: `labels.xlsx/old`."""
    return sheet.path / sheet.name


def _parse_export(dataset: Dataset, path: Path, videos: Videos) -> LabelFile | None:
    suffix = path.suffix.lower()
    if suffix == ".json" and via.is_project(_head(path)):
        return via.read(dataset, path, videos)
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
