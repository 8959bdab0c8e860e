"""Recordings that are several files: those that videos.csv lists, and folders of videos."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import Sheet, find_columns, header_key, headers_of, read_table
from spirit.errors import InputError, some

# What videos.csv calls a recording, and its files.
COLUMNS = {
    "recording": ("video", "videoid", "videoname"),
    "files": ("file", "parts", "filenames", "filename", "paths", "path", "videofile", "video"),
}
# A table with both of these holds labels, whatever it is called.
_TIMES = {"start", "end", "frame", "time"}
_LABELS = {"label", "class", "phase", "step", "event", "triplet", "instrument", "tool", "verb"}
# A folder of such a name holds many recordings.
_COLLECTIONS = {"videos", "video", "recordings", "data", "clips", "train", "val", "test"}


class Joined(tuple[Path, ...]):
    """Video files that are one recording, in order. It stands wherever one file's path does."""

    def __str__(self) -> str:
        return f"{self[0]} to {self[-1].name}"

    @property
    def name(self) -> str:
        return f"{self[0].name} to {self[-1].name}"

    def is_file(self) -> bool:
        return True

    def is_dir(self) -> bool:
        return False


Source = Path | Joined
"""A video file, a frame store or a folder of frames; or several video files."""


def parts_of(source: Source) -> tuple[Path, ...]:
    return source if isinstance(source, Joined) else (source,)


def source_from(files: Iterable[Path]) -> Source:
    parts = Joined(files)
    return parts[0] if len(parts) == 1 else parts


def natural_key(name: str) -> list[str | int]:
    """Sort `op` before `op_2` before `op_10`."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)]


def in_natural_order(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=lambda path: natural_key(path.stem))


def by_folder(files: Iterable[Path]) -> dict[Path, Source]:
    """Join the video files of each folder."""
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    return {folder: source_from(in_natural_order(inside)) for folder, inside in folders.items()}


def may_be_one_recording(folder: Path) -> bool:
    return name_key(folder.name) not in _COLLECTIONS


def table_of_videos(folder: Path) -> Path | None:
    """Return a folder's videos.csv, in whatever letter case."""
    tables = folder.glob("[vV][iI][dD][eE][oO][sS].[cC][sS][vV]")
    return max(filter(Path.is_file, tables), default=None)


def listed(root: Path, files: list[Path]) -> dict[str, Source]:
    """Return the recordings that a root's videos.csv makes of the video `files` below it.

    A recording's files stand in one cell, parted by `;`, `|` or commas, or in a row each.
    """
    table = table_of_videos(root)
    sheet = _listing(table) if table else None
    if not sheet:
        return {}
    by_name = defaultdict(list)
    for file in files:
        for name in {name_key(file.name), name_key(file.stem)}:
            by_name[name].append(file)
    written: dict[str, list[tuple[int, str]]] = defaultdict(list)
    spelling: dict[str, str] = {}
    recording = ""
    for row, cells in sheet.rows.items():
        # A merged cell is saved in its first row only.
        recording = cells["recording"] or recording
        stem, dot, suffix = recording.rpartition(".")
        has_suffix = dot and any(name_key(file.suffix[1:]) == name_key(suffix) for file in files)
        id = stem if has_suffix else recording
        is_one = _base_name(cells["files"]) in by_name
        names = [cells["files"]] if is_one else re.split(r"[;|,\n]", cells["files"])
        id = spelling.setdefault(name_key(id), id)
        written[id] += [(row, name.strip()) for name in names if name.strip()]
    recordings = {}
    owners: dict[Path, str] = {}
    for id, places in written.items():
        # A column that only notes where a video came from says nothing about joining.
        if not places or (len(places) == 1 and name_key(id) in by_name):
            continue
        if not id or re.search(r"^\.|[/\\]", id):
            raise sheet.fault(places[0][0], f"needs a plain name for its recording, not {id!r}")
        parts = [_file(sheet, row, name, id, by_name) for row, name in places]
        for (row, _), part in zip(places, parts, strict=True):
            if part in owners:
                raise sheet.fault(row, f"lists {part.name}, which is already in {owners[part]}")
            owners[part] = id
        recordings[id] = source_from(parts)
    return recordings


def joining_places(sheet: Sheet) -> dict[str, int]:
    """Return where a table of videos names recordings and their files, if it does both."""
    places = find_columns(sheet.path, sheet.header, COLUMNS)
    headers = set(map(header_key, sheet.header))
    holds_labels = headers & _TIMES and headers & _LABELS
    return places if places.keys() == COLUMNS.keys() and not holds_labels else {}


def _listing(path: Path) -> Sheet | None:
    # Passing over a table that cannot be read would score its recordings' files apart.
    sheet = read_table(path, headers_of(COLUMNS))
    if not (places := joining_places(sheet)):
        return None
    if sheet.faults:
        raise InputError(f"{sheet.faults[0]}, or separate a recording's files by |")
    sheet.places.update(places)
    return sheet


def _base_name(written: str) -> str:
    return name_key(re.split(r"[/\\]", written)[-1])


def _file(sheet: Sheet, row: int, written: str, id: str, by_name: dict[str, list[Path]]) -> Path:
    """Find a file by its name. Among namesakes its folder decides: as written, or else the id."""
    found = by_name.get(_base_name(written), [])
    *folders, _ = re.split(r"[/\\]", written)
    innermost_first = folders[::-1] or [id]
    for depth, folder in enumerate(innermost_first, 2):
        if len(found) > 1:
            here = [f for f in found if name_key(f.parts[-depth:][0]) == name_key(folder)]
            found = here or found
    if not found:
        raise sheet.fault(row, f"lists {written!r:.80}, but there is no such video")
    if len(found) > 1:
        raise sheet.fault(row, f"lists {written}, which could be {some(found)}; add its folder")
    return found[0]
