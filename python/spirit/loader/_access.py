"""What holds a recording's pictures is no more readable than the recording."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_READ, _ENTER = 0o4, 0o1
_OWNER_ALONE = -1


def keep_private(path: Path, sources: Iterable[Path]) -> None:
    """Close a file to all who cannot read each of `sources`. It is never opened to anyone.

    A folder that lies above both guards both alike, so it does not count.

    Raises:
        OSError: The file is open to more people, and its file system cannot change that.
    """
    above = set(path.resolve().parents)
    groups = {group for source in sources for group in _groups_let_in(source.resolve(), above)}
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
    if path.stat().st_mode & closed and all(f.stat().st_mode & stat.S_IXOTH for f in above):
        raise OSError(errno.EPERM, "it would be open to people who cannot read its recording")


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
def packing_privately(store: Path, sources: Iterable[Path]) -> Iterator[None]:
    """Make the file that a store is packed into, and close it, before it holds any frame."""
    partial, sources = Path(f"{store}.partial"), list(sources)
    # Packing itself reports a place that cannot be written.
    with suppress(OSError):
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.open("ab").close()
    try:
        if os.access(partial, os.W_OK):
            keep_private(partial, sources)
        yield
        # One that was up to date has been left as it was, and may be another user's.
        with suppress(OSError):
            keep_private(store, sources)
    finally:
        with suppress(OSError):
            if not partial.stat().st_size:
                partial.unlink()
