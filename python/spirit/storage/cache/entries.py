"""Cached files. Each has a record beside it, with a checksum that is verified before any use."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from spirit.errors import log
from spirit.storage.cache import digest, is_there, record_path
from spirit.storage.cache.usage import session
from spirit.storage.files import WriteError, hash_file, remove_partial, replacing, write_json

FORMAT, VERSION = "spirit-cache-entry", 1
# Fills the file that it is given.
Writer = Callable[[Path], object]


def file_state(path: Path) -> tuple[int, ...]:
    """Return numbers that any write to a file changes, even one that restores its date."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=1 << 16)
def _hash_once(path: Path, state: tuple[int, ...]) -> str:
    """Spare the stages and runs of one process from reading an unchanged file again."""
    return hash_file(path)


def read_record(path: Path) -> dict[str, Any] | None:
    """Return what was recorded about an entry, or None unless entry and record are intact."""
    try:
        record = json.loads(record_path(path).read_bytes())
        checksum = digest(path.name, _hash_once(path, file_state(path)), record["about"])
        return record["about"] if record["checksum"] == checksum else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def seal(path: Path, about: Mapping[str, Any], content_hash: str | None = None) -> None:
    """Write an entry's record. The checksum covers its name, its bytes and `about`."""
    session.claim(path)
    checksum = digest(path.name, content_hash or _hash_once(path, file_state(path)), about)
    record = {"format": FORMAT, "version": VERSION, "checksum": checksum, "about": about}
    write_json(record_path(path), record)


def pin(path: Path) -> None:
    """Take an entry out of the budget: only `spirit cache prune` then removes it."""
    about = read_record(path)
    if about is not None and not about.get("pinned"):
        seal(path, about | {"pinned": True})


def find(path: Path) -> Path | None:
    """Return where an entry is, if it is intact, and keep it there while this command runs."""
    for place in [session.scratch_path(path), path] if session.has_scratch else [path]:
        if not is_there(place):
            continue
        session.claim(place)
        if read_record(place) is not None:
            with suppress(OSError):
                os.utime(record_path(place))
            return place
    return None


def report_damage(path: Path) -> None:
    """Say why an entry that `find` did not give is computed, if it had been computed before."""
    if is_there(path) and is_there(record_path(path)):
        log.warning("%s: is damaged, so it is computed again", path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for others who compute `path`, where a lock can be had."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
        yield


def write_entry(
    path: Path, write: Writer, about: Mapping[str, Any], pictures_of: Sequence[Path] = ()
) -> None:
    session.claim(path)
    with replacing(path, pictures_of) as partial:
        write(partial)
        content_hash = hash_file(partial)
        # A reader must not meet the new file with the old record, and call it damaged.
        record_path(path).unlink(missing_ok=True)
    seal(path, about, content_hash)


def produce(
    path: Path,
    write: Writer,
    about: Mapping[str, Any],
    pictures_of: Sequence[Path] = (),
    renew: bool = False,
) -> Path:
    """Return an intact entry, calling `write` with a file to fill if there is none, or to `renew`.

    If the cache is read-only or full, the entry is a temporary file instead.
    """
    if not renew and (found := find(path)):
        return found
    # Once the cache has refused one entry, no work is spent on trying it with the next.
    if not session.has_scratch:
        try:
            return _produce_in_cache(path, write, about, pictures_of, renew)
        except WriteError as error:
            log.warning("%s. What the cache lacks is kept only until this command ends", error)
    write_entry(scratch := session.scratch_path(path), write, about)
    return scratch


def _produce_in_cache(
    path: Path, write: Writer, about: Mapping[str, Any], pictures_of: Sequence[Path], renew: bool
) -> Path:
    with locked(path):
        if not (found := find(path)):
            report_damage(path)
        elif not renew:
            return found
        remove_partial(path.parent)
        write_entry(path, write, about, pictures_of)
    return path
