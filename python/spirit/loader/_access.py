"""What holds a recording's pictures is no more readable than the recording."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ._extension import failure

_READ, _ENTER = 0o4, 0o1
_OWNER_ALONE = -1
_STORE_MAGIC = b"SPIRITFS"
# For this long, an interrupted store waits to be continued.
_PATIENCE_SECONDS = 24 * 3600


def keep_private(path: Path, sources: Iterable[Path]) -> None:
    """Close a file to all who cannot read each of `sources`. It is never opened to anyone.

    A folder that lies above both guards both alike, so it does not count.

    Raises:
        OSError: The file is open to more people, and its file system cannot change that.
    """
    _close(path, _readers(path, sources))


def keep_secret(path: Path) -> None:
    """Close a file to all but its owner, or raise `OSError` as `keep_private` does."""
    _close(path, {_OWNER_ALONE})


def _readers(path: Path, sources: Iterable[Path]) -> set[int]:
    """Return the groups that one must be in to read all `sources`, and to read `path` need not."""
    above = set(path.resolve().parents)
    return {group for source in sources for group in _groups_let_in(source.resolve(), above)}


def _close(path: Path, groups: set[int]) -> None:
    if not groups:
        return
    closed = stat.S_IRWXO | stat.S_IRWXG
    if len(groups) == 1 and _OWNER_ALONE not in groups and not _has_acl(path):
        with suppress(OSError):
            os.chown(path, -1, *groups)
        if path.stat().st_gid in groups:
            closed = stat.S_IRWXO
    if (mode := stat.S_IMODE(path.stat().st_mode)) & closed:
        with suppress(OSError):
            path.chmod(mode & ~closed)
    # A stick has no permissions, but is usually mounted in a folder that others cannot enter.
    above = path.resolve().parents
    if path.stat().st_mode & closed and all(f.stat().st_mode & stat.S_IXOTH for f in above):
        raise OSError(
            errno.EPERM,
            "it is private, but this disk cannot restrict its permissions; choose another disk",
        )


def _groups_let_in(source: Path, above: set[Path]) -> Iterator[int]:
    """Yield, for each thing on the way to a source that keeps the public out, whom it lets in."""
    needs = [(folder, _ENTER) for folder in source.parents if folder not in above]
    if source.is_dir():
        needs += [] if source in above else [(source, _READ | _ENTER)]
        needs += [(file, _READ) for file in source.glob("[!.]*")]
    else:
        needs.append((source, _READ))
    for path, needed in needs:
        with suppress(FileNotFoundError):
            status = path.stat()
            if status.st_mode & needed != needed:
                # With an access list, the group's bits only bound what the list gives.
                is_for_group = (status.st_mode >> 3) & needed == needed and not _has_acl(path)
                yield status.st_gid if is_for_group else _OWNER_ALONE


def _has_acl(path: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except (OSError, AttributeError):  # macOS has no such call.
        return False


@contextmanager
def packing_privately(store: Path, sources: Iterable[Path] | None) -> Iterator[None]:
    """Make the file that a store is packed into, and close it, before it holds any frame.

    Args:
        sources: `None` for a video that is no file, which only this user is known to have.
    """
    partial = Path(f"{store}.partial")
    groups = {_OWNER_ALONE} if sources is None else _readers(store, sources)
    # Packing itself reports a place that cannot be written.
    with suppress(OSError):
        partial.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if _OWNER_ALONE in groups else 0o660 if groups else 0o666
        os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, mode))
    is_packed = False
    try:
        try:
            if os.access(partial, os.W_OK):
                _close(partial, groups)
        except OSError as error:
            raise failure(store, f"is not packed: {error.strerror}") from None
        yield
        is_packed = True
        # One that was up to date has been left as it was, and may be another user's.
        with suppress(OSError):
            _close(store, groups)
        _remove_forgotten(partial.parent.absolute())
    finally:
        with suppress(OSError):
            if is_packed or not partial.stat().st_size:
                _remove_if_idle(partial, (b"", _STORE_MAGIC))


@cache  # Listing a folder for each store in it would take quadratic time.
def _remove_forgotten(folder: Path) -> None:
    """Delete the stores that were interrupted long ago, and never continued."""
    for partial in folder.glob("*.partial"):
        with suppress(OSError):
            if partial.is_file() and time.time() - partial.stat().st_mtime > _PATIENCE_SECONDS:
                _remove_if_idle(partial, (_STORE_MAGIC,))


def _remove_if_idle(partial: Path, starts: tuple[bytes, ...]) -> None:
    """Delete a file that has one of these `starts`, unless a packer holds its lock."""
    with partial.open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:
            pass  # Some network file systems have no locks.
        if file.read(len(_STORE_MAGIC)) in starts:
            partial.unlink()
