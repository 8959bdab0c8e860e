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
from spirit.loader._access import keep_private
from spirit.storage.cache import digest, is_there, record_path
from spirit.storage.cache.usage import session, tally
from spirit.storage.files import WriteError, hash_file, remove_partial, replacing, write_text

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
    # A recording's path may name its patient, so the record is as private as the entry.
    write_text(record_path(path), json.dumps(record, indent=1), [path])
    tally.add(path.stat().st_size, bool(about.get("spare")))


def pin(path: Path) -> None:
    """Take an entry out of the budget: only `spirit cache prune` then removes it."""
    about = read_record(path)
    if about is not None and not about.get("pinned"):
        seal(path, about | {"pinned": True})
        tally.forget()


def find(path: Path, recordings: Sequence[Path] = ()) -> Path | None:
    """Return where an entry is, if it is intact, and keep it there while this command runs.

    Args:
        recordings: What it was made from. If they have become more private since, so does it.
    """
    for place in [session.scratch_path(path), path] if session.has_scratch else [path]:
        if not is_there(place):
            continue
        session.claim(place)
        if (about := read_record(place)) is None:
            continue
        # An entry that is another user's, or in a read-only cache, stays as it is.
        with suppress(OSError, WriteError):
            os.utime(record_path(place))
            keep_private(place, recordings)
            keep_private(record_path(place), [place])
            if about.pop("spare", False):
                seal(place, about)
                tally.forget()
        return place
    return None


def find_all(folder: Path, pattern: str, recordings: Sequence[Path]) -> list[Path]:
    """Return the intact entries in a folder whose names match a pattern."""
    folders = [folder]
    if session.has_scratch:
        folders.append(session.scratch_path(folder / "entry").parent)
    names = {path.name for place in folders if is_there(place) for path in place.glob(pattern)}
    found: list[Path] = []
    for name in sorted(names):
        # A folder of frames is slow to examine, so the first entry stands for it.
        if place := find(folder / name, found[:1] or recordings):
            found.append(place)
    return found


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
    path: Path, write: Writer, about: Mapping[str, Any], recordings: Sequence[Path] = ()
) -> None:
    session.claim(path)
    with replacing(path, recordings) as partial:
        write(partial)
        content_hash = hash_file(partial)
        # A reader must not meet the new file with the old record, and call it damaged.
        record_path(path).unlink(missing_ok=True)
    seal(path, about, content_hash)


def produce(
    path: Path, write: Writer, about: Mapping[str, Any], recordings: Sequence[Path]
) -> Path:
    """Return an intact entry, calling `write` with a file to fill if there is none.

    The entry is no more readable than `recordings`. If the cache is read-only or full, or cannot
    keep it private, it is a temporary file instead.
    """
    if found := find(path, recordings):
        return found
    # Once the cache has refused one entry, no work is spent on trying it with the next.
    if not session.has_scratch:
        try:
            return _produce_in_cache(path, write, about, recordings)
        except WriteError as error:
            log.warning("%s. New results are cached only until this command ends", error)
    write_entry(scratch := session.scratch_path(path), write, about)
    return scratch


def offer(path: Path, write: Writer, about: Mapping[str, Any], recordings: Sequence[Path]) -> None:
    """Store a spare entry, which a later command may want. Until then, it is the first to go."""
    if not is_there(path):
        with suppress(WriteError):
            write_entry(path, write, {**about, "spare": True}, recordings)


def _produce_in_cache(
    path: Path, write: Writer, about: Mapping[str, Any], recordings: Sequence[Path]
) -> Path:
    with locked(path):
        if found := find(path, recordings):
            return found
        report_damage(path)
        remove_partial(path.parent)
        write_entry(path, write, about, recordings)
    return path
