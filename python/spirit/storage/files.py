"""Reading text within limits, and writing files that appear whole or not at all."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import stat
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xxhash

from spirit.errors import InputError

MAX_NESTING = 200
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_PARTIAL = re.compile(r"\.(\d+)(-\d+)?\.partial\.")


def read_text(path: Path, limit_mb: int = 256) -> str:
    """Read Unicode text: UTF-8, or the UTF-16 that Excel saves as "Unicode text"."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if not path.is_file():
        raise InputError(f"{path}: is not a plain file")
    if path.stat().st_size > limit_mb << 20:
        raise InputError(f"{path}: is larger than the limit of {limit_mb} MiB")
    with path.open("rb") as file:
        # The standard library's reading of a byte-order mark, which is right for any text.
        encoding = json.detect_encoding(file.read(4))
    try:
        text = path.read_text(encoding)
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


def hub_name(path: Path) -> str | None:
    """Return `owner/name` for `hf://owner/name`, of whose two slashes a path keeps one."""
    return "/".join(path.parts[1:]) if path.parts[:1] == ("hf:",) else None


def check_format(path: Path, stored: Mapping[str, Any], name: str, version: int) -> None:
    """Refuse what is not of the format `name`, or is of a later version."""
    if stored.get("format") != name or not isinstance(stored.get("version"), int):
        raise InputError(f"{path}: is not a {name} file")
    if stored["version"] > version:
        raise InputError(
            f"{path}: has format version {stored['version']}, and this release reads up to "
            f"{version}; it needs a later release of SPIRIT"
        )


class WriteError(InputError):
    """A file could not be written, as on a full or read-only disk."""


# Sees each whole file, and the place that it is about to take. `spirit.files.outputs` sets it.
before_replacing: ContextVar[Callable[[Path, Path], None]] = ContextVar(
    "before_replacing", default=lambda partial, path: None
)


@contextmanager
def replacing(path: Path, pictures_of: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place once it is whole and on disk.

    The file gets the permissions of any new file in its folder, whatever its writer chose.

    Args:
        pictures_of: The recordings whose pictures it holds. It is no more readable than they are.
    """
    partial = path.with_name(f".{os.getpid()}-{threading.get_native_id()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_partial_once(path.parent.absolute())
        partial.unlink(missing_ok=True)
        partial.touch()
        with _holding(partial):
            if sources := list(pictures_of):
                # The loader takes a moment to import, and most files hold no pictures.
                from spirit.loader._access import keep_private

                keep_private(partial, sources)
            mode = stat.S_IMODE(partial.stat().st_mode)
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            if stat.S_IMODE(partial.stat().st_mode) != mode:
                partial.chmod(mode)
            before_replacing.get()(partial, path)
            partial.replace(path)
    except OSError as error:
        raise WriteError(f"{path}: cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private temporary folder. If this process is killed, the next to ask removes it."""
    for left in Path(tempfile.gettempdir()).glob("spirit-scratch-*"):
        owner = re.match(r"spirit-scratch-(\d+)-", left.name)
        if owner and _is_abandoned(left, int(owner[1])):
            shutil.rmtree(left, ignore_errors=True)
    prefix = f"spirit-scratch-{os.getpid()}-"
    with tempfile.TemporaryDirectory(prefix=prefix) as folder, _holding(Path(folder)):
        yield Path(folder)


@contextmanager
def _holding(path: Path) -> Iterator[None]:
    """Show that a temporary file is in use, by a lock that ends with the process."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def _is_abandoned(path: Path, process: int) -> bool:
    """Whether the process that made a temporary file or folder has ended, here or elsewhere."""
    with ExitStack() as stack:
        try:
            age = time.time() - path.stat().st_mtime
            # Over NFS, only a file that is open for writing can be locked exclusively.
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        except OSError:
            return False
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            # Some cluster file systems have no locks.
            return age > 24 * 3600
    # A file is without its lock for a moment when it is new, or its writer has swapped it.
    return age > 60 or not psutil.pid_exists(process)


def _abandoned_partials(folder: Path) -> list[Path]:
    """Return what killed writers left in a folder."""
    matches = ((path, _PARTIAL.match(path.name)) for path in folder.glob(".*.partial.*"))
    return [path for path, match in matches if match and _is_abandoned(path, int(match[1]))]


def remove_partial(folder: Path) -> None:
    """Delete what killed writers left in a folder."""
    with suppress(OSError):
        for partial in _abandoned_partials(folder):
            partial.unlink(missing_ok=True)


# Listing a folder for each file that is written into it would take quadratic time.
_remove_partial_once = cache(remove_partial)


def hash_file(path: Path) -> str:
    """Return the XXH3-128 of a file's bytes."""
    hasher = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def write_text(path: Path, text: str, pictures_of: Iterable[Path] = ()) -> None:
    with replacing(path, pictures_of) as partial:
        partial.write_text(text, "utf-8", newline="")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
