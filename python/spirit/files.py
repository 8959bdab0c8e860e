"""Reading text within limits, and writing files that appear whole or not at all."""

from __future__ import annotations

import json
import os
import shutil
import stat
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from spirit.errors import InputError

MAX_NESTING = 200
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def read_text(path: Path, limit_mb: int = 256) -> str:
    """Read UTF-8, with or without a byte-order mark."""
    if not path.is_file():
        raise InputError(f"{path}: {'is not a plain file' if path.exists() else 'no such file'}")
    if path.stat().st_size > limit_mb << 20:
        raise InputError(f"{path}: is larger than the limit of {limit_mb} MiB")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path}: holds zero bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def read_nested(path: Path, limit_mb: int = 256) -> str:
    """Read JSON or TOML text that a recursive parser can take."""
    text = read_text(path, limit_mb)
    brackets = np.frombuffer(text.encode().translate(None, _NOT_BRACKETS), np.uint8)
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise InputError(f"{path}: is nested deeper than the limit of {MAX_NESTING} levels")
    return text


def read_json(path: Path, limit_mb: int = 256) -> dict[str, Any]:
    """Read a JSON object, refusing repeated keys, of which a parser would keep only the last."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ValueError(f"the key {key!r} is there twice")
        return found

    text = read_nested(path, limit_mb)
    try:
        content = json.loads(text, object_pairs_hook=unique)
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return content


def check_format(path: Path, stored: Mapping[str, Any], name: str, version: int) -> None:
    """Refuse what is not of the format `name`, or is of a later version."""
    if stored.get("format") != name or not isinstance(stored.get("version"), int):
        raise InputError(f"{path}: is not a {name} file")
    if stored["version"] > version:
        raise InputError(
            f"{path}: has format version {stored['version']}, and this release reads up to "
            f"{version}; upgrade spirit-surgical"
        )


class WriteError(InputError):
    """A file could not be written, as on a full or read-only disk."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place once it is whole and on disk.

    The file gets the permissions of any new file in its folder, whatever its writer chose.
    """
    partial = path.with_name(f".{os.getpid()}-{threading.get_native_id()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = _default_mode(partial)
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        if stat.S_IMODE(partial.stat().st_mode) != mode:
            partial.chmod(mode)
        partial.replace(path)
    except OSError as error:
        raise WriteError(f"{path}: cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _default_mode(unused: Path) -> int:
    """Make a file to see its mode. Reading the umask would change it, and would miss ACLs."""
    unused.touch()
    mode = stat.S_IMODE(unused.stat().st_mode)
    unused.unlink()
    return mode


def remove_partial(folder: Path) -> None:
    """Delete what killed writers left in a folder that the caller has to itself."""
    for partial in folder.glob(".*.partial.*"):
        partial.unlink()


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", newline="")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
