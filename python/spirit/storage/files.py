"""Reading text within limits, and writing files that appear whole or not at all."""

from __future__ import annotations

import fcntl
import json
import os
import re
import secrets
import shutil
import stat
import tempfile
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
_TEMPORARY = re.compile(r"\.(?P<writer>(?P<process>\d+)(-\d+)?)\.(partial\.|writing$)")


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


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the objects of a file that is appended to, without any line that was cut short."""
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, RecursionError):
                if isinstance(content := json.loads(line), dict):
                    yield content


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
    """A file could not be written, as on a full or read-only disk. `errno` says why."""

    errno: int | None = None


# Sees each whole file, and the place that it is about to take. `spirit.storage.outputs` sets it.
before_replacing: ContextVar[Callable[[Path, Path], None]] = ContextVar(
    "before_replacing", default=lambda partial, path: None
)


@contextmanager
def replacing(path: Path, pictures_of: Iterable[Path] = (), secret: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place once it is whole and on disk.

    The file gets the permissions of any new file in its folder, whatever its writer chose. If it
    should have fewer, and its file system cannot restrict them, nothing is written.

    Args:
        pictures_of: The recordings whose pictures it holds. It is no more readable than they are.
        secret: Only its owner may read it.
    """
    writer = f"{os.getpid()}-{secrets.randbelow(10**9)}"
    # A name may have 255 bytes, and a character four.
    ending = path.name if len(os.fsencode(path.name)) <= 200 else path.name[-50:]
    partial = path.with_name(f".{writer}.partial.{ending}")
    # On SMB, a locked file cannot be written through another descriptor, so the lock is apart.
    in_use = path.with_name(f".{writer}.writing")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_partial_once(path.parent.absolute())
        in_use.touch()
        with _holding(in_use):
            partial.touch(0o600 if secret else 0o666)
            _restrict(partial, list(pictures_of), secret)
            mode = stat.S_IMODE(partial.stat().st_mode)
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            if stat.S_IMODE(partial.stat().st_mode) != mode:
                partial.chmod(mode)
            before_replacing.get()(partial, path)
            partial.replace(path)
    except OSError as cause:
        error = WriteError(f"{path}: cannot be written: {cause.strerror or cause}")
        error.errno = cause.errno
        raise error from None
    finally:
        for temporary in (partial, in_use):
            with suppress(OSError):
                temporary.unlink()


def _restrict(path: Path, pictures_of: list[Path], secret: bool) -> None:
    if secret or pictures_of:
        # The loader takes a moment to import, and most files hold no pictures.
        from spirit.loader._access import keep_private, keep_secret

        if secret:
            keep_secret(path)
        keep_private(path, pictures_of)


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
    # A file is without its lock for a moment when it is new.
    return age > 60 or not psutil.pid_exists(process)


def remove_partial(folder: Path) -> None:
    """Delete what killed writers left in a folder."""
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208 - a large folder's paths are slow to build
            if match := _TEMPORARY.match(name):
                path, in_use = folder / name, folder / f".{match['writer']}.writing"
                if _is_abandoned(in_use if in_use.exists() else path, int(match["process"])):
                    path.unlink(missing_ok=True)


# Listing a folder for each file that is written into it would take quadratic time.
_remove_partial_once = cache(remove_partial)


def hash_file(path: Path) -> str:
    """Return the XXH3-128 of a file's bytes."""
    hasher = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()


def hash_end(path: Path) -> str:
    """Return the XXH3-128 of a file's last 64 KiB."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        return xxhash.xxh3_128_hexdigest(file.read())


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def recreate(path: Path) -> None:
    """Replace a file by a new copy of itself, with the same permissions and manifest record."""
    token = before_replacing.set(lambda partial, path: None)
    try:
        with replacing(path, [path]) as partial:
            shutil.copyfile(path, partial)
    finally:
        before_replacing.reset(token)


def write_text(path: Path, text: str, pictures_of: Iterable[Path] = ()) -> None:
    """Write UTF-8. The bytes of a file name that is not UTF-8 are escaped, as in JSON."""
    with replacing(path, pictures_of) as partial:
        partial.write_text(text, "utf-8", "backslashreplace", newline="")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
