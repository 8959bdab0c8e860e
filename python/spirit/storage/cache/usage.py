"""What the cache holds, and which of it running commands use."""

from __future__ import annotations

import fcntl
import json
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from spirit.storage import cache
from spirit.storage.cache import cache_folder, record_path
from spirit.storage.files import scratch_folder

CLAIMS = "in-use"
DAY = 24 * 3600
# The folder may hold anything else too. Ours is what has such a name, in such a place.
HASH = "[0-9a-f]{32}"
KINDS = {
    rf"{cache.FRAMES}/{HASH}-(raw|\d+)\.frames": "frames",
    rf"{cache.FEATURES}/{HASH}/{HASH}(-{HASH})?\.tokens\.npy": "tokens",
    rf"{cache.FEATURES}/{HASH}/{HASH}\.[a-z]+\.np[yz]": "features",
    rf"{cache.CLASSIFIERS}/{HASH}\.safetensors": "classifier",
}


@dataclass(frozen=True)
class Entry:
    """A cached file.

    Attributes:
        used: When a command last used it, in seconds since 1970.
        about: What its record says, or None if it has no readable record.
    """

    path: Path
    kind: str
    bytes: int
    used: float
    about: dict[str, Any] | None

    @property
    def is_budgeted(self) -> bool:
        """Whether runs may remove it. Not what `spirit data pack` or the loader's `pack` made."""
        return self.about is not None and not self.about.get("pinned")

    @property
    def is_spare(self) -> bool:
        """Whether it was stored in case a later command wants it, and none has yet."""
        return bool(self.about and self.about.get("spare"))

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        record_path(self.path).unlink(missing_ok=True)
        tally.forget()


def stored_files() -> list[Path]:
    """Return the files in the folders of entries, whoever made them."""
    patterns = f"{cache.FRAMES}/*", f"{cache.CLASSIFIERS}/*", f"{cache.FEATURES}/*/*"
    return [path for pattern in patterns for path in cache_folder().glob(pattern)]


def kind_of(path: Path) -> str | None:
    """Return the kind of entry that has this place and name, if any has."""
    name = path.relative_to(cache_folder()).as_posix()
    return next((kind for form, kind in KINDS.items() if re.fullmatch(form, name)), None)


def list_entries() -> list[Entry]:
    """Return all entries, the longest unused first."""
    entries = []
    for path in stored_files():
        if not (kind := kind_of(path)):
            continue
        try:
            about = dict(json.loads(record_path(path).read_bytes())["about"])
        except (OSError, ValueError, LookupError, TypeError):
            about = None
        # Another command may remove it meanwhile.
        with suppress(FileNotFoundError):
            used = (path if about is None else record_path(path)).stat().st_mtime
            entries.append(Entry(path, kind, path.stat().st_size, used, about))
    return sorted(entries, key=lambda entry: entry.used)


class Tally:
    """The bytes that count toward the budget.

    Listing the cache for each new entry would take quadratic time. So this process adds what it
    writes itself, and lists the cache again only now and then, to see what others have done.
    """

    SECONDS_BETWEEN_LISTINGS = 30

    def __init__(self) -> None:
        self._sizes: dict[bool, int] = {}
        self._listed: tuple[Path, float] | None = None

    @property
    def total(self) -> int:
        return sum(self._current().values())

    @property
    def spare(self) -> int:
        return self._current()[True]

    def add(self, size: int, is_spare: bool) -> None:
        self._sizes[is_spare] = self._sizes.get(is_spare, 0) + size

    def forget(self) -> None:
        self._listed = None

    def _current(self) -> dict[bool, int]:
        now = cache_folder(), time.monotonic() // self.SECONDS_BETWEEN_LISTINGS
        if self._listed != now:
            self._listed, self._sizes = now, {False: 0, True: 0}
            for entry in list_entries():
                if entry.is_budgeted:
                    self.add(entry.bytes, entry.is_spare)
        return self._sizes


tally = Tally()


class Session:
    """This process's use of the cache.

    The entries that it needs are listed in a file that it keeps locked, so no other command
    removes them. The lock ends with the process, however that ends.
    """

    def __init__(self) -> None:
        self.budget_gb: float | None = None
        self.is_over_budget = False
        self._commands = 0
        self._claimed: set[str] = set()
        self._file: BinaryIO | None = None
        self._scratch: Path | None = None
        self._cleanup = ExitStack()
        self._lock = threading.RLock()

    @contextmanager
    def running(self, budget_gb: float) -> Iterator[None]:
        """Keep to a budget for the length of a command, and then give up its claims."""
        with self._lock:
            self._commands += 1
            self.budget_gb = budget_gb
        try:
            yield
        finally:
            with self._lock:
                self._commands -= 1
                if not self._commands:
                    self.release()
                    self._remove_scratch()
                    self.budget_gb = None
                    self.is_over_budget = False

    def claim(self, path: Path) -> None:
        """Keep other commands from removing an entry. A read-only cache needs no claim."""
        with self._lock, suppress(OSError):
            if path.name in self._claimed:
                return
            self._claimed.add(path.name)
            if not self._file:
                (folder := cache_folder() / CLAIMS).mkdir(parents=True, exist_ok=True)
                self._file = (folder / uuid.uuid4().hex).open("wb", buffering=0)
                with suppress(OSError):
                    fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(f"{path.name}\n".encode())

    def release(self) -> None:
        """Give up all claims."""
        with self._lock:
            if self._file:
                with suppress(OSError):
                    Path(self._file.name).unlink()
                self._file.close()
            self._claimed = set()
            self._file = None

    def _remove_scratch(self) -> None:
        self._cleanup.close()
        self._scratch = None

    def in_use(self) -> set[str]:
        """Return the names of the entries that any running command has claimed."""
        names = set(self._claimed)
        for _, claimed in claims():
            names.update(claimed or ())
        return names

    def scratch_path(self, path: Path) -> Path:
        """Return where an entry goes, until the command ends, if the cache cannot take it."""
        with self._lock:
            self._scratch = self._scratch or self._cleanup.enter_context(scratch_folder())
            return self._scratch / path.parent.name / path.name

    @property
    def has_scratch(self) -> bool:
        return self._scratch is not None


session = Session()


def claims() -> Iterator[tuple[Path, list[str] | None]]:
    """Yield each command's file of claims, with its names, or with None if it has ended."""
    for path in cache_folder().glob(f"{CLAIMS}/*"):
        if re.fullmatch(HASH, path.name):
            with suppress(OSError), path.open("rb") as file:
                is_held = _is_held(file, time.time() - path.stat().st_mtime)
                yield path, file.read().decode(errors="replace").split() if is_held else None


def _is_held(file: BinaryIO, age: float) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        # Some cluster file systems have no locks.
        return age < 7 * DAY
    return False
