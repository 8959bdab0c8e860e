"""A recording as it is given: paths, or videos that are bytes or file objects."""

from __future__ import annotations

import atexit
import io
import os
import tarfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from ._extension import native

Given = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

# One for all file objects, since the members of an archive share their file's position.
_SEEKING = threading.RLock()
os.register_at_fork(
    before=_SEEKING.acquire, after_in_parent=_SEEKING.release, after_in_child=_SEEKING.release
)
atexit.register(native.stop_reading)
# By a file object's id: where its video starts, and where reading has left it. Seeking back after
# every read instead would unpack a compressed archive again each time.
_MOVED: dict[int, tuple[int, int]] = {}


class NamedBytes(NamedTuple):
    """A video in memory, and what messages call it."""

    name: str
    content: bytes


class FileObject:
    """Lets the decoding threads read a seekable binary file object, from where it stood."""

    def __init__(self, file: IO[bytes], name: str | None = None, start: int | None = None) -> None:
        self._file, self._process = file, os.getpid()
        self._given_name = name
        self.name = f"<{name or _name_of(file)}>"
        try:
            with _SEEKING:
                is_binary = isinstance(file.read(0), bytes)
                position = file.tell()
                self._start = _callers_position(file) if start is None else start
                file.seek(0, os.SEEK_END)
                self.length = file.tell() - self._start
                file.seek(position)
        except (AttributeError, OSError, ValueError) as error:
            raise ValueError(
                f"{self.name} must be open for reading and able to seek ({error}); "
                "pass the bytes from its read() instead"
            ) from None
        if not is_binary:
            raise ValueError(f'{self.name} is open as text; open it with "rb"')
        _check_not_at_end(self.name, self._start, self.length)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileObject, (self._file, self._given_name, self._start)

    def read(self, offset: int, count: int) -> bytes:
        """Return `count` bytes, or all that are left."""
        pieces = []
        while count and (piece := self._read_some(self._start + offset, count)):
            pieces.append(piece)
            offset, count = offset + len(piece), count - len(piece)
        return b"".join(pieces)

    def _read_some(self, offset: int, count: int) -> bytes:
        if _is_plain_file(self._file):
            return os.pread(self._file.fileno(), count, offset)
        if os.getpid() != self._process:
            raise OSError("processes would share its position; open it in each, or pass bytes")
        with _SEEKING:
            self._file.seek(offset)
            piece = self._file.read(count)
            _note_move(self._file, self._start)
            return piece


def _note_move(file: IO[bytes], start: int) -> None:
    # The note must go when the object does, since another may then get its id.
    with suppress(TypeError):
        if id(file) not in _MOVED:
            weakref.finalize(file, _MOVED.pop, id(file), None)
        _MOVED[id(file)] = start, file.tell()


def _callers_position(file: IO[bytes]) -> int:
    """Return where a file object stands, or would stand had the loader not moved it."""
    start, left_at = _MOVED.get(id(file), (0, None))
    return start if file.tell() == left_at else file.tell()


def _is_plain_file(file: Any) -> bool:
    """Return whether this is what `open` gives, with no wrapper or method of the caller's own."""
    if type(file) in (io.BufferedReader, io.BufferedRandom):
        return "read" not in vars(file) and _is_plain_file(file.raw)
    return type(file) is io.FileIO and "read" not in vars(file)


def _check_not_at_end(name: str, start: int, length: int) -> None:
    if start > 0 and length <= 0:
        raise ValueError(
            f"{name} stands at its end, and a file object is read from where it stands; "
            "call its seek(0) first"
        )


def _name_of(file: Any) -> str:
    name = getattr(file, "name", None) or getattr(file, "path", None)
    name = name if isinstance(name, str) else None
    if isinstance(file, tarfile.ExFileObject):
        # A member has only its archive's name. Its own is in the header before its data.
        with _SEEKING, suppress(AttributeError, OSError, ValueError, tarfile.TarError):
            member: Any = file.raw
            member.fileobj.seek(member.offset - tarfile.BLOCKSIZE)
            block = member.fileobj.read(tarfile.BLOCKSIZE)
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            return f"{header.name} in {Path(name).name}" if name else header.name
    return name or "file object"


Part = Path | NamedBytes | FileObject


def parts_of(recording: Given | Iterable[Given], name: str | None = None) -> list[Part]:
    """Return a recording's files, in the forms that the extension takes."""
    given: Any = recording
    is_one = hasattr(given, "read") or not isinstance(given, Iterable)
    if is_one or isinstance(given, str | bytes | bytearray | memoryview):
        return [_part(given, name)]
    return [_part(one, name) for one in given]


def _part(given: Any, name: str | None) -> Part:
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    label = f"<{name or 'bytes'}>"
    if isinstance(given, bytes | bytearray | memoryview):
        return NamedBytes(label, bytes(given))
    if type(given) is io.BytesIO and "read" not in vars(given):
        content = given.getvalue()[given.tell() :]
        _check_not_at_end(f"<{name or 'BytesIO'}>", given.tell(), len(content))
        return NamedBytes(label, content)
    if hasattr(given, "read"):
        return FileObject(given, name)
    raise TypeError(f"a recording is a path, bytes or a file object, not {type(given).__name__}")
