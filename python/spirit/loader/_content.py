"""A recording as it is given: paths, or videos that are bytes or file objects."""

from __future__ import annotations

import atexit
import io
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from ._extension import native

Given = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

# One for all file objects, since the members of an archive share their file's position.
_SEEKING = threading.RLock()
os.register_at_fork(
    before=_SEEKING.acquire, after_in_parent=_SEEKING.release, after_in_child=_SEEKING.release
)
atexit.register(native.stop_reading)


class FileObject:
    """Lets the decoding threads read a seekable binary file object."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._process = file, os.getpid()
        name = getattr(file, "name", None) or getattr(file, "path", None)
        self.name = f"<{name if isinstance(name, str) else 'file object'}>"
        try:
            with _SEEKING:
                is_binary = isinstance(file.read(0), bytes)
                file.seek(0, os.SEEK_END)
                self.length = file.tell()
        except (AttributeError, OSError, ValueError) as error:
            raise ValueError(
                f"{self.name} must be open for reading and able to seek ({error}); "
                "pass the bytes from its read() instead"
            ) from None
        if not is_binary:
            raise ValueError(f'{self.name} is open as text; open it with "rb"')

    def __reduce__(self) -> tuple[Any, ...]:
        return FileObject, (self._file,)

    def read(self, offset: int, count: int) -> bytes:
        """Return `count` bytes, or all that are left."""
        pieces = []
        while count and (piece := self._read_some(offset, count)):
            pieces.append(piece)
            offset, count = offset + len(piece), count - len(piece)
        return b"".join(pieces)

    def _read_some(self, offset: int, count: int) -> bytes:
        if isinstance(getattr(self._file, "raw", self._file), io.FileIO):
            return os.pread(self._file.fileno(), count, offset)
        if os.getpid() != self._process:
            raise OSError("processes would share its position; open it in each, or pass bytes")
        with _SEEKING:
            self._file.seek(offset)
            return self._file.read(count)


Part = Path | bytes | FileObject


def parts_of(recording: Given | Iterable[Given]) -> list[Part]:
    """Return a recording's files, in the forms that the extension takes."""
    given: Any = recording
    is_one = hasattr(given, "read") or not isinstance(given, Iterable)
    if is_one or isinstance(given, str | bytes | bytearray | memoryview):
        return [_part(given)]
    return [_part(one) for one in given]


def _part(given: Any) -> Part:
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if type(given) is io.BytesIO:
        return given.getvalue()
    if hasattr(given, "read"):
        return FileObject(given)
    raise TypeError(f"a recording is a path, bytes or a file object, not {type(given).__name__}")
