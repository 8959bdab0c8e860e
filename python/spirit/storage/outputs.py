"""What a command may replace: what the same command wrote before, and nothing else unless told to.

A file that somebody has changed since is that person's. Commands that work on many recordings use
this through `spirit.storage.runner`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from spirit.errors import InputError
from spirit.storage.files import before_replacing, remove_partial
from spirit.storage.manifest import MANIFEST, Manifest, Record, checksum_of, record_of


def written_by(path: Path) -> str | None:
    """Return the command that wrote a file, such as "summary", unless it has changed since."""
    record = record_of(path)
    return record.command if record else None


class Outputs:
    """The places that one command writes to.

    Name them before anything slow is done. Within `guarding`, each file that is written to one of
    them is checked again and entered in its folder's manifest, even if it was not named itself.

    Args:
        overwrite: The user has passed `--overwrite`.
        reads: The command's inputs, which it never replaces.
    """

    def __init__(self, command: str, overwrite: bool = False, reads: Iterable[Path] = ()) -> None:
        self.command = command
        self.overwrite = overwrite
        self._reads = {path.resolve() for path in reads}
        self._files: set[Path] = set()
        self._folders: set[Path] = set()
        self._extended: set[Path] = set()
        self._outdated: dict[Path, list[Path]] = {}
        self._manifests: dict[Path, Manifest] = {}

    def file(self, path: Path) -> None:
        """Name a file that will be written, and refuse it if something would be lost."""
        is_taken = place_of(path) in self._files or place_of(path) in self._folders
        if is_taken or path.name == MANIFEST:
            raise InputError(f"{path}: is named for two outputs; choose another name")
        self._check(path)
        prepare_folder(path.parent)
        self._files.add(place_of(path))

    def folder(self, path: Path, names: Iterable[str] = ()) -> None:
        """Name a folder that will be written into, and the files in it that are known already."""
        require_folder(path)
        for name in sorted(set(names) - {MANIFEST}):
            if place_of(path / name) in self._files:
                raise InputError(f"{path / name}: is named for two outputs; choose another name")
            self._check(path / name)
        prepare_folder(path)
        self._folders.add(path.resolve())

    def extend(self, path: Path) -> None:
        """Name a file or a folder whose content the command reads, checks and preserves itself."""
        self._extended.add(place_of(path))

    def renew(self, folder: Path) -> None:
        """Have the first file that goes into a folder remove all that this command left there."""
        paths = {folder / record.name for record in self.manifest(folder)}
        self._outdated[folder.resolve()] = [path for path in paths if self.own_record(path)]

    def manifest(self, folder: Path) -> Manifest:
        folder = folder.resolve()
        if folder not in self._manifests:
            self._manifests[folder] = Manifest(folder)
        return self._manifests[folder]

    def own_record(self, path: Path) -> Record | None:
        """Return a file's record, if the file is as this command wrote it."""
        record = self.manifest(path.parent).find(path.name)
        return record if record and record.command == self.command else None

    @contextmanager
    def guarding(self) -> Iterator[None]:
        token = before_replacing.set(self._before_replacing)
        try:
            yield
        finally:
            before_replacing.reset(token)

    def _check(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path}: is a folder, where a file is wanted; choose another name")
        is_extended = not self._extended.isdisjoint([place_of(path), place_of(path).parent])
        is_ours = is_extended or self.own_record(path) is not None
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

    def _before_replacing(self, partial: Path, path: Path) -> None:
        place = place_of(path)
        is_named = place in self._files
        if path.name == MANIFEST or not (is_named or place.parent in self._folders):
            return
        self._check(path)
        if not is_named:
            for outdated in self._outdated.pop(place.parent, ()):
                if place_of(outdated) not in self._files:
                    outdated.unlink(missing_ok=True)
        record = Record(path.name, partial.stat().st_size, checksum_of(partial), self.command)
        self._enter(place, record)

    def _enter(self, place: Path, record: Record) -> None:
        self.manifest(place.parent).add(record)


def place_of(path: Path) -> Path:
    """Return where a file is written. A link is replaced, and not followed."""
    return path.parent.resolve() / path.name


def require_folder(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file, where a folder is wanted; choose another name")


def prepare_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written to, and delete what killed commands left in it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: cannot be written to; choose another folder")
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
