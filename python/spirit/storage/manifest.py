"""The manifest of a folder: which command wrote each file, with which model, from what recording.

It is a JSON Lines file. A file's record is appended just before the file takes its place, so that
whichever version a kill leaves behind is known. `Manifest.compact` then drops the outdated records.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from spirit.storage import old_ledgers
from spirit.storage.files import check_format, hash_end, hash_file, read_json_lines, write_text

MANIFEST = "spirit-manifest.jsonl"
FORMAT, VERSION = "spirit-output", 2


@dataclass(frozen=True)
class Origin:
    """The recording that a result was computed from.

    Attributes:
        content: Its `content_id`. It is empty if that is not known.
        settings: A hash of everything else that the result depends on, besides the model.
        paths: Where its files were. They are only stored with predictions, for `spirit clips`.
    """

    content: str
    settings: str = ""
    paths: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Record:
    """One line of a manifest.

    Attributes:
        model: The identity of the model whose results the file holds.
        recordings: Those that the file holds results of, by name.
        settings: For a file that names no recording, as `Origin.settings`.
        about: What a file's own format has no room for, such as the classes of its columns.
    """

    name: str
    bytes: int
    checksum: str
    command: str
    model: str | None = None
    recordings: Mapping[str, Origin] = field(default_factory=dict)
    settings: str | None = None
    about: Mapping[str, Any] | None = None


def checksum_of(path: Path) -> str:
    """Hash a file. Videos are large, so only their end is read."""
    return hash_end(path) if path.suffix == ".mp4" else hash_file(path)


class Manifest:
    """The records of one folder. They are read once, so that a look-up takes constant time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / MANIFEST
        self._records = self._read()

    def __iter__(self) -> Iterator[Record]:
        """Yield every record, including those of files that have since changed or gone."""
        return (record for records in self._records.values() for record in records)

    def find(self, name: str) -> Record | None:
        """Return the record of a file, unless somebody has changed the file since."""
        path = self.folder / name
        try:
            size = path.stat().st_size
            records = [record for record in self._records.get(name, []) if record.bytes == size]
            checksum = checksum_of(path) if records else None
        except OSError:
            return None
        return next((record for record in reversed(records) if record.checksum == checksum), None)

    def add(self, record: Record) -> None:
        records = self._records.setdefault(record.name, [])
        if records[-1:] == [record]:
            return
        # In a shared folder, the manifest may be another user's. A file that has no record is
        # never replaced unasked, so nothing is lost.
        with suppress(PermissionError), self.path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.write(b"\n")  # A full disk has cut the last line short.
            file.write(_line(record).encode())
            file.flush()
            os.fsync(file.fileno())
        records.append(record)

    def compact(self) -> None:
        """Keep one record for each file that exists, in the order of their names.

        The caller holds the folder's lock.
        """
        self._records = self._read()
        current = [
            records[0] if len(records) == 1 else self.find(name)
            for name, records in sorted(self._records.items())
            if (self.folder / name).exists()
        ]
        self._records = {record.name: [record] for record in current if record}
        if self._records:
            write_text(self.path, "".join(map(_line, self)))
        else:
            self.path.unlink(missing_ok=True)
        old_ledgers.remove(self.folder)

    def _read(self) -> dict[str, list[Record]]:
        records: dict[str, list[Record]] = {}
        for stored in [*old_ledgers.read(self.folder), *self._stored()]:
            # A damaged line only means that its file is no longer replaced unasked.
            with suppress(LookupError, TypeError, AttributeError):
                record = _record(stored)
                if Path(record.name).name == record.name:
                    records.setdefault(record.name, []).append(record)
        return records

    def _stored(self) -> Iterator[dict[str, Any]]:
        for stored in read_json_lines(self.path):
            check_format(self.path, stored, FORMAT, VERSION)
            yield stored


def _line(record: Record) -> str:
    fields = {key: value for key, value in vars(record).items() if value not in (None, {})}
    return json.dumps({"format": FORMAT, "version": VERSION, **fields}, default=vars) + "\n"


def _record(stored: Mapping[str, Any]) -> Record:
    return Record(
        stored["name"],
        stored["bytes"],
        stored["checksum"],
        stored["command"],
        stored.get("model"),
        {name: Origin(**origin) for name, origin in stored.get("recordings", {}).items()},
        stored.get("settings"),
        stored.get("about"),
    )


def record_of(path: Path) -> Record | None:
    """Return what its folder's manifest says of a file, unless the file has changed since."""
    return manifest_in(path.parent).find(path.name)


def annotate(path: Path, command: str, about: Mapping[str, Any]) -> None:
    """Store with a file's record what the file's own format has no room for."""
    record = Record(path.name, path.stat().st_size, checksum_of(path), command, about=about)
    Manifest(path.parent).add(record)


def manifest_in(folder: Path) -> Manifest:
    """Return a folder's manifest for reading. It is parsed again only if it has changed."""
    states = []
    for name in (MANIFEST, old_ledgers.LEDGER):
        with suppress(OSError):
            status = (folder / name).stat()
            states.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return _cached_manifest(folder.absolute(), tuple(states))


@lru_cache(maxsize=64)
def _cached_manifest(folder: Path, state: object) -> Manifest:
    return Manifest(folder)
