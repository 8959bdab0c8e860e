"""What a command may replace: what the same command wrote before, and nothing else unless told to.

Each folder that a command writes into has a hidden ledger, with a line for each file: its name,
its checksum and the command. A file that anyone has changed since is that person's.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import xxhash

from spirit.errors import InputError, some
from spirit.storage.files import before_replacing, hash_file, remove_partial, write_text

LEDGER = ".spirit-outputs"
FORMAT, VERSION = "spirit-output", 1


class Record(NamedTuple):
    """A line of a ledger.

    Attributes:
        model: Set in a folder that holds one model's results.
        recording: Where the recording lay that the file is about, and its content, as hashes.
    """

    name: str
    bytes: int
    checksum: str
    command: str
    model: str | None
    recording: list[str] | None


def written_by(path: Path) -> str | None:
    """Return the command that wrote a file, such as "summary", unless it has changed since."""
    record = _record_of(path)
    return record.command if record else None


def _record_of(path: Path) -> Record | None:
    try:
        size = path.stat().st_size
        records = [r for r in _ledger(path.parent).get(path.name, []) if r.bytes == size]
        checksum = _checksum(path) if records else None
    except OSError:
        return None
    return next((record for record in reversed(records) if record.checksum == checksum), None)


def _checksum(path: Path) -> str:
    """A video is large, and is known by its end, which lists the size of every frame."""
    return _hash_of_end(path) if path.suffix == ".mp4" else hash_file(path)


def _hash_of_end(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        return xxhash.xxh3_128_hexdigest(file.read())


def _ledger(folder: Path) -> dict[str, list[Record]]:
    try:
        status = (folder / LEDGER).stat()
        return _read_ledger(folder.absolute() / LEDGER, (status.st_size, status.st_ctime_ns))
    except OSError:
        return {}


@lru_cache(maxsize=64)
def _read_ledger(path: Path, state: tuple[int, int]) -> dict[str, list[Record]]:
    records: dict[str, list[Record]] = {}
    for line in path.read_bytes().splitlines():
        # A line that was cut off only loses its file the right to be replaced.
        with suppress(ValueError, LookupError, TypeError):
            stored = json.loads(line)
            record = Record(*(stored[field] for field in Record._fields))
            if Path(record.name).name == record.name:
                records.setdefault(record.name, []).append(record)
    return records


def _note(folder: Path, record: Record) -> None:
    """Append, so that commands that run side by side lose none of each other's lines."""
    line = json.dumps({"format": FORMAT, "version": VERSION, **record._asdict()})
    # In a shared folder, the ledger may be another user's.
    with suppress(PermissionError), (folder / LEDGER).open("a", encoding="utf-8") as ledger:
        ledger.write(f"{line}\n")


class Outputs:
    """The places that one command writes to.

    Name them before anything slow is done. Within `guarding`, each file that is written to one of
    them is checked again and noted, also those that nobody could name beforehand.

    Args:
        overwrite: The user has passed `--overwrite`.
        reads: The command's inputs, which it never replaces.
    """

    def __init__(self, command: str, overwrite: bool = False, reads: Iterable[Path] = ()) -> None:
        self.command = command
        self.overwrite = overwrite
        self._reads = {path.resolve() for path in reads}
        self._files: set[Path] = set()
        self._models: dict[Path, str | None] = {}
        self._outdated: dict[Path, list[Path]] = {}
        self._recordings: dict[str, list[str]] = {}

    def about(self, names: Iterable[str], parts: Sequence[Path]) -> None:
        """Say which recording the files of these names are about, before naming their folder."""
        with suppress(OSError):
            ends = [max(part.glob("[!.]*.*"), default=part) for part in parts]
            content = [(end.stat().st_size, _hash_of_end(end)) for end in ends]
            known = [part.resolve() for part in parts], content
            hashes = [xxhash.xxh3_64_hexdigest(ascii(value).encode()) for value in known]
            self._recordings |= dict.fromkeys(names, hashes)

    def file(self, path: Path) -> None:
        """Name a file that will be written, and refuse it if something would be lost."""
        if _place(path) in self._files or _place(path) in self._models:
            raise InputError(f"{path}: is named for two outputs; choose another name")
        self._check(path)
        prepare_folder(path.parent)
        self._files.add(_place(path))

    def folder(self, path: Path, names: Sequence[str] = (), model: str | None = None) -> None:
        """Name a folder that will be written into.

        Args:
            names: Files that will be written there.
            model: Whose results they are. Another model's are replaced all together or not at all.
        """
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: is a file, where a folder is wanted; choose another name")
        for name in names:
            if _place(path / name) in self._files:
                raise InputError(f"{path / name}: is named for two outputs; choose another name")
            self._check(path / name)
        if model:
            others = [r.name for r in self._earlier(path) if r.model not in (None, model)]
            if left := sorted(set(others) - set(names)):
                raise InputError(
                    f"{path}: holds another model's {some(left, 3)}, and the two would be mixed; "
                    "choose another folder"
                )
            self._outdated[path.resolve()] = [path / name for name in others]
        prepare_folder(path)
        self._models[path.resolve()] = model

    def renew(self, folder: Path) -> None:
        """Have the first file that goes into a folder remove all that this command left there."""
        self._outdated[folder.resolve()] = [folder / r.name for r in self._earlier(folder)]

    def forget_order(self, folder: Path) -> None:
        """Leave no sign of the order in which a folder's files were written."""
        now = time.time()
        for record in self._earlier(folder):
            os.utime(folder / record.name, (now, now))
        if (ledger := folder / LEDGER).exists():
            write_text(ledger, "".join(sorted(ledger.read_text("utf-8").splitlines(keepends=True))))

    def holds(self, path: Path) -> bool:
        """Whether a file in a named folder is as this command wrote it, with this model."""
        record, model = _record_of(path), self._models[_place(path).parent]
        return record is not None and (record.command, record.model) == (self.command, model)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        token = before_replacing.set(self._before_replacing)
        try:
            yield
        finally:
            before_replacing.reset(token)

    def _earlier(self, folder: Path) -> list[Record]:
        records = (_record_of(folder / name) for name in _ledger(folder))
        return [record for record in records if record and record.command == self.command]

    def _check(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path}: is a folder, where a file is wanted; choose another name")
        is_ours = written_by(path) == self.command
        is_in_input = path.exists() and not is_ours and path.resolve().parent in self._reads
        if path.resolve() in self._reads or is_in_input:
            raise InputError(f"{path}: is an input, which would be lost; choose another name")
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a plain file; choose another name")
        if os.path.lexists(path) and not self.overwrite and not is_ours:
            raise InputError(
                f"{path}: would be lost. `spirit {self.command}` did not write it, or it has been "
                "changed since; choose another name, or add --overwrite"
            )
        # A recording that has only moved, or been mended in its place, is still the same case.
        record, now = _record_of(path), self._recordings.get(path.name)
        before = record.recording if record and not self.overwrite else None
        if before and now and not set(before) & set(now):
            raise InputError(
                f"{path}: is about another recording of that name, and would be lost; choose "
                "another folder, or add --overwrite"
            )

    def _before_replacing(self, partial: Path, path: Path) -> None:
        place = _place(path)
        is_named = place in self._files
        if not is_named and place.parent not in self._models:
            return
        self._check(path)
        model = None if is_named else self._models[place.parent]
        for outdated in () if is_named else self._outdated.pop(place.parent, ()):
            if _place(outdated) not in self._files:
                outdated.unlink(missing_ok=True)
        # Noted first, so that whichever file a kill leaves in this place is known.
        size, checksum = partial.stat().st_size, _checksum(partial)
        record = Record(
            path.name, size, checksum, self.command, model, self._recordings.get(path.name)
        )
        if _ledger(path.parent).get(path.name, [])[-1:] != [record]:
            _note(path.parent, record)


def _place(path: Path) -> Path:
    """Where a file is written: a link is replaced, and not followed."""
    return path.parent.resolve() / path.name


def prepare_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written to, and delete what killed commands left in it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: cannot be written to")
    remove_partial(folder)


@contextmanager
def writing_folder(
    command: str, path: Path, names: Sequence[str], overwrite: bool, reads: Iterable[Path] = ()
) -> Iterator[None]:
    """Guard a command whose output is one folder."""
    outputs = Outputs(command, overwrite, reads)
    outputs.folder(path, names)
    with outputs.guarding():
        yield
