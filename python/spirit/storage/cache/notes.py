"""Small values that take long to find out, such as the fingerprint of a recording."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from spirit._native import frame_files
from spirit.errors import InputError
from spirit.storage.cache import NOTES, cache_folder, digest
from spirit.storage.cache.entries import file_state, locked
from spirit.storage.files import WriteError, hash_file, write_text

FORMAT, VERSION = "spirit-cache-note", 1


def note_path(key: str) -> Path:
    return cache_folder() / NOTES / f"{key}.json"


def read_note(key: str) -> Any:
    """Return the value that was noted under `key`, or None if it is missing or damaged."""
    try:
        note = json.loads(note_path(key).read_bytes())
        return note["value"] if note["checksum"] == digest(key, note["value"]) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def write_note(key: str, value: Any) -> None:
    """Keep a JSON value, if the cache can be written."""
    note = {"format": FORMAT, "version": VERSION, "checksum": digest(key, value), "value": value}
    with suppress(WriteError):
        write_text(note_path(key), json.dumps(note))


def fingerprint(path: Path) -> str:
    """Hash all the bytes of a file, or the names and bytes of a folder's frames.

    A copy has the same fingerprint, wherever it is. The bytes are read once, and again only when
    the file system says that they have been written to or moved.
    """
    try:
        files = frame_files(path) if path.is_dir() else [path]
        states = [(file.name, file_state(file)) for file in files]
        return _fingerprint(path, digest("fingerprint", path.resolve(), states))
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}") from None


@lru_cache(maxsize=1 << 16)
def _fingerprint(path: Path, key: str) -> str:
    if noted := read_note(key):
        return noted
    # Under torchrun, one process reads the recording and the others wait for its note.
    with locked(note_path(key)):
        if noted := read_note(key):
            return noted
        if path.is_dir():
            value = digest([(file.name, hash_file(file)) for file in frame_files(path)])
        else:
            value = hash_file(path)
        write_note(key, value)
    return value
