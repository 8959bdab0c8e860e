"""`spirit cache`: what is in the cache, by video, and what to remove from it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spirit.cache import NOTES, RELEASED_CLASSIFIERS, cache_folder, record_path
from spirit.cache.entries import read_record
from spirit.cache.usage import DAY, Entry, list_entries, oldest_over, session, stored_files
from spirit.progress import progress

# Folders of small files that say nothing of their video, and are listed as one row each.
SMALL = (NOTES, "indexes")


def describe_entry(entry: Entry) -> dict[str, Any]:
    about = entry.about or {}
    return {
        "path": str(entry.path),
        "kind": entry.kind,
        "bytes": entry.bytes,
        "days_unused": round(max(time.time() - entry.used, 0) / DAY, 2),
        "budgeted": entry.is_budgeted,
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


def _unfinished() -> list[Path]:
    return [
        path for path in stored_files() if path.suffix == ".partial" or ".partial." in path.name
    ]


def _small_files() -> list[Path]:
    return [path for name in SMALL for path in cache_folder().glob(f"{name}/*") if path.is_file()]


def describe_cache() -> dict[str, Any]:
    """Return every entry, and the sizes of what else the folder holds."""
    other = {
        "unfinished files": _size(_unfinished()),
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


def _is_useless(entry: Entry) -> bool:
    """Whether no run would use it: it is damaged, or a classifier whose code is unknown."""
    if entry.path.parent.name == RELEASED_CLASSIFIERS:
        return True
    return record_path(entry.path).exists() and read_record(entry.path) is None


def plan_pruning(to_gb: float | None, days: float | None, everything: bool) -> Pruning:
    """Choose what is useless, then what is unused for `days`, then the oldest beyond `to_gb`.

    What a running command uses is never chosen.
    """
    in_use = session.in_use()
    now = time.time()
    entries = list_entries()
    chosen: list[Entry] = []
    kept: list[Entry] = []
    with progress("Verifying", len(entries)) as advance:
        for entry in entries:
            is_old = days is not None and now - entry.used >= days * DAY
            goes = entry.path.name not in in_use and (everything or is_old or _is_useless(entry))
            (chosen if goes else kept).append(entry)
            advance(1)
    if to_gb is not None:
        chosen += oldest_over(kept, to_gb * 1e9)
    # A writer has claimed the name that its partial file will take.
    leftovers = [
        path
        for path in _unfinished()
        if path.name.removesuffix(".partial").rpartition(".partial.")[2].removesuffix(".json")
        not in in_use
    ]
    if everything and not in_use:
        leftovers += _small_files() + [path for path in stored_files() if path.suffix == ".lock"]
    return Pruning(chosen, leftovers)
