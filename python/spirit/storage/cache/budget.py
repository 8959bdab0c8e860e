"""Keeping the cache within its budget: whether new entries fit, and which old ones make way."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from spirit.errors import counted, log
from spirit.storage.cache import FEATURES, cache_folder, is_there
from spirit.storage.cache.usage import Entry, list_entries, session, tally

# The most that spare entries may take, of the budget and of the disk's free space.
SPARE_SHARE_OF_BUDGET, SPARE_SHARE_OF_DISK = 1 / 2, 1 / 4


def _existing_parent(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if is_there(parent))


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_existing_parent(path)).free


def is_writable(path: Path) -> bool:
    return os.access(_existing_parent(path), os.W_OK | os.X_OK)


def _room_on_disk() -> int:
    place = cache_folder() / FEATURES / "entry"
    return free_bytes(place) if is_writable(place) and not session.has_scratch else 0


def _budgeted() -> list[Entry]:
    return [entry for entry in list_entries() if entry.is_budgeted]


def first_to_go(entries: Sequence[Entry], limit: float) -> list[Entry]:
    """Choose what to remove so that `limit` bytes remain: spare entries, then the longest unused.

    What a running command needs is never chosen.
    """
    excess = sum(entry.bytes for entry in entries) - limit
    in_use = session.in_use()
    chosen = []
    for entry in sorted(entries, key=lambda entry: (not entry.is_spare, entry.used)):
        if excess > 0 and (entry.is_spare or entry.path.name not in in_use):
            chosen.append(entry)
            excess -= entry.bytes
    return chosen


def _remove(entries: Sequence[Entry]) -> list[Entry]:
    """Return those that could be removed. Another user's may have to stay."""
    removed = []
    for entry in entries:
        with suppress(OSError):
            entry.remove()
            removed.append(entry)
    return removed


def running_without_shrinking(budget_gb: float) -> AbstractContextManager[None]:
    """Keep to a budget that the user did not give to this command, such as a stored run's.

    Other configs may have a larger one, so the cache is never made smaller than it is.
    """
    if session.budget_gb is not None:
        return session.running(session.budget_gb)
    return session.running(max(budget_gb, tally.total / 1e9) if budget_gb else 0)


def can_hold(needed: int) -> bool:
    """Whether the disk and the budget have room for more, beside what running commands need."""
    if needed > 0.9 * _room_on_disk():
        return False
    if session.budget_gb is None or tally.total + needed <= session.budget_gb * 1e9:
        return True
    entries = _budgeted()
    staying = sum(e.bytes for e in entries) - sum(e.bytes for e in first_to_go(entries, 0))
    return staying + needed <= session.budget_gb * 1e9


def make_room(needed: int) -> None:
    """Remove entries until `needed` more bytes fit the running command's budget."""
    # A budget of 0 turns packing off. It must not empty a cache that other configs share.
    if not session.budget_gb:
        return
    limit = session.budget_gb * 1e9 - needed
    if tally.total <= limit:
        return
    entries = _budgeted()
    removed = _remove(first_to_go(entries, limit))
    if sizes := [entry.bytes for entry in removed if not entry.is_spare]:
        log.info(
            "Removed %s (%.3g GB) from the cache, to keep it within %.3g GB (cache.budget_gb)",
            counted(len(sizes), "unused file"),
            sum(sizes) / 1e9,
            session.budget_gb,
        )
    left = sum(entry.bytes for entry in entries) - sum(entry.bytes for entry in removed)
    if left > limit and not session.is_over_budget:
        session.is_over_budget = True
        log.warning(
            "The running commands need more than cache.budget_gb = %.3g, so the cache will be "
            "larger than that until a later command makes room",
            session.budget_gb,
        )


def make_spare_room(needed: int) -> bool:
    """Make room for a spare entry, if removing older spare ones is enough for that."""
    budget, on_disk = (session.budget_gb or 0) * 1e9, _room_on_disk()
    allowance = min(
        SPARE_SHARE_OF_BUDGET * budget,
        SPARE_SHARE_OF_DISK * (on_disk + tally.spare),
        budget - (tally.total - tally.spare),
    )
    if needed > min(allowance, on_disk):
        return False
    if tally.spare + needed > allowance:
        spare = [entry for entry in _budgeted() if entry.is_spare]
        _remove(first_to_go(spare, allowance - needed))
    return True
