"""`spirit cache`: what is in the cache, by video, and what to remove from it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spirit.progress import progress
from spirit.storage.cache import FEATURES, NOTES, cache_folder, record_path
from spirit.storage.cache.budget import first_to_go
from spirit.storage.cache.entries import read_record
from spirit.storage.cache.usage import (
    DAY,
    HASH,
    Entry,
    claims,
    kind_of,
    list_entries,
    session,
    stored_files,
)

# Small files that say nothing of their video, and are listed as one row.
SMALL = {NOTES: rf"{HASH}\.json|\.{HASH}\.json\.lock", "indexes": r"[0-9a-f]{16}\.index"}
# How a store, and any other entry or its record, is named while it is written.
_PARTIAL = re.compile(r"(.+)\.partial|\.[\d-]+\.partial\.(.+?)(?:\.json)?")
_LOCK = re.compile(r"\.(.+)\.lock")


def describe_entry(entry: Entry) -> dict[str, Any]:
    about = entry.about or {}
    return {
        "path": str(entry.path),
        "kind": entry.kind,
        "bytes": entry.bytes,
        "days_unused": round(max(time.time() - entry.used, 0) / DAY, 2),
        "budgeted": entry.is_budgeted,
        "spare": entry.is_spare,
        "video": about.get("video"),
        "source": about.get("source") or about.get("run"),
        "backbone": about.get("backbone"),
    }


def _size(paths: Sequence[Path]) -> int:
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total


def _beside_entries(form: re.Pattern[str]) -> dict[Path, str]:
    """Map the files that are named after an entry in this way to that entry's name."""
    matches = {path: match for path in stored_files() if (match := form.fullmatch(path.name))}
    names = {path: match[match.lastindex or 0] for path, match in matches.items()}
    return {path: name for path, name in names.items() if kind_of(path.parent / name)}


def _small_files() -> list[Path]:
    return [
        path
        for folder, form in SMALL.items()
        for path in cache_folder().glob(f"{folder}/*")
        if re.fullmatch(form, path.name)
    ]


def describe_cache() -> dict[str, Any]:
    """Return every entry, and the sizes of what else the folder holds."""
    other = {
        "unfinished files": _size(list(_beside_entries(_PARTIAL))),
        "notes and indexes": _size(_small_files()),
        "demo datasets": _size(list(cache_folder().glob("demo-*/**/*"))),
    }
    entries = [describe_entry(entry) for entry in list_entries()]
    total = sum(entry["bytes"] for entry in entries) + sum(other.values())
    return {"folder": str(cache_folder()), "bytes": total, "entries": entries, "other": other}


@dataclass(frozen=True)
class Pruning:
    """What to remove. `leftovers` are files that belong to no entry."""

    entries: list[Entry]
    leftovers: list[Path]

    @property
    def bytes(self) -> int:
        return sum(entry.bytes for entry in self.entries) + _size(self.leftovers)

    def apply(self) -> None:
        for entry in self.entries:
            entry.remove()
        for path in self.leftovers:
            path.unlink(missing_ok=True)
        # A running command may be about to fill a folder that is empty.
        if not session.in_use():
            for folder in cache_folder().glob(f"{FEATURES}/{32 * '[0-9a-f]'}"):
                with suppress(OSError):
                    folder.rmdir()


def _is_damaged(entry: Entry) -> bool:
    """What this user may not read cannot be judged."""
    is_readable = all(os.access(path, os.R_OK) for path in (entry.path, record_path(entry.path)))
    return is_readable and read_record(entry.path) is None


def plan_pruning(to_gb: float | None, days: float | None, everything: bool) -> Pruning:
    """Choose what is damaged, then what is unused for `days`, then the oldest beyond `to_gb`.

    What a running command uses is never chosen.
    """
    in_use = session.in_use()
    now = time.time()
    entries = list_entries()
    chosen: list[Entry] = []
    staying: list[Entry] = []
    with progress("Verifying", len(entries)) as advance:
        for entry in entries:
            is_old = days is not None and now - entry.used >= days * DAY
            if entry.path.name not in in_use and (everything or is_old or _is_damaged(entry)):
                chosen.append(entry)
            else:
                staying.append(entry)
            advance(1)
    if to_gb is not None:
        chosen += first_to_go(staying, to_gb * 1e9)
    # A writer has claimed the name that its partial file will take.
    leftovers = [path for path, name in _beside_entries(_PARTIAL).items() if name not in in_use]
    ended = [path for path, names in claims() if names is None]
    leftovers += [path for path in ended if now - path.stat().st_mtime > DAY]
    if everything and not in_use:
        leftovers += [*_small_files(), *_beside_entries(_LOCK)]
    return Pruning(chosen, leftovers)
