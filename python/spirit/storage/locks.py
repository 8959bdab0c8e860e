"""One command at a time writes the results of many recordings into a folder."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from spirit.errors import log

LOCK = ".spirit-lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Wait for a folder's lock, and hold it. A new folder that stays empty is removed again."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    path = folder / LOCK
    try:
        # Everybody who may write to a shared folder must be able to take its lock.
        lock = _acquire(FileLock(path, mode=0o666), folder)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        # Some network file systems have no locks. There, the lock is a file's existence.
        marker = folder / f"{LOCK}-file"
        cure = f" If that command has been killed, delete {marker}."
        lock = _acquire(SoftFileLock(marker), folder, cure)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()
        with suppress(OSError):
            for empty in created:
                empty.rmdir()


def _acquire(lock: BaseFileLock, folder: Path, cure: str = "") -> BaseFileLock:
    is_waiting = False
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1 if is_waiting else 0)
        except FileNotFoundError:
            continue  # The command that held the lock has removed the empty folder.
        except Timeout:
            if not is_waiting:
                log.warning("%s: waiting for another command that is writing here.%s", folder, cure)
            is_waiting = True
            continue
        # Whoever releases the lock deletes its file, and a lock on a deleted file stops nobody.
        if Path(lock.lock_file).exists():
            return lock
        lock.release()
