"""Users' code in stored runs: how it is named there, and when it may be run."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spirit.config.plugins import file_of, is_code, with_file
from spirit.errors import InputError
from spirit.storage.files import read_nested

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CODE_FOLDER = "code"


def portable(name: str) -> str:
    """Drop the folder from `/home/me/my_idea.py:Head`, as stored configs and weights do."""
    file = file_of(name)
    return with_file(name, Path(file.name)) if file else name


@dataclass(frozen=True)
class Trust:
    """Which of the code that a stored file names may be run. By default, none.

    Attributes:
        stored_code: The user has passed `--trust-code`.
        named: The code that the user's own config names. It stands in for stored code of that name.
    """

    stored_code: bool = False
    named: tuple[str, ...] = ()

    def locate(self, name: str, stored_in: Path) -> str:
        """Turn a name from the file `stored_in` into one that can be imported, or refuse it."""
        if not is_code(name):
            return name
        self.require([(name, stored_in)])
        if users_name := self._users_own(name):
            return users_name
        return with_file(name, _stored_file(name, stored_in)) if file_of(name) else name

    def require(self, names: Iterable[tuple[str, Path]]) -> None:
        """Refuse stored code that is not trusted, and name all that `--trust-code` would run."""
        stored = [pair for pair in names if is_code(pair[0]) and not self._users_own(pair[0])]
        if self.stored_code or not stored:
            return
        # No trust is asked for a file that is not there, since another could then take its place.
        for name, path in stored:
            if file_of(name):
                _stored_file(name, path)
        stored += [pair for _, path in stored for pair in _code_in_config(path.parent)]
        places = dict.fromkeys(_place(*pair) for pair in stored if not self._users_own(pair[0]))
        name, path = stored[0]
        raise InputError(
            f"{path}: needs the code {name}, which could do anything on this machine. If you trust "
            f"{' and '.join(filter(None, places))}, add --trust-code (in Python, "
            "trust_code=True)"
        )

    def _users_own(self, name: str) -> str | None:
        return next((own for own in self.named if portable(own) == portable(name)), None)


def _stored_file(name: str, stored_in: Path) -> Path:
    """Return the one file that a stored name stands for: in `code/`, or else beside the weights."""
    folder, file = stored_in.absolute().parent, portable(name).rpartition(":")[0]
    for candidate in (folder / CODE_FOLDER / file, folder / file):
        if candidate.is_file():
            return candidate
    raise InputError(
        f"{stored_in}: needs {file}, which its run keeps in {CODE_FOLDER}/. "
        "Put that file or folder beside it"
    )


def _place(name: str, stored_in: Path) -> str | None:
    """Say what would be run for a name, without running any of it."""
    if file_of(name):
        try:
            file = _stored_file(name, stored_in)
        except InputError:
            return None
        return f"{file} (a link to {file.resolve()})" if file.is_symlink() else str(file)
    # The run's copy of a package's module is only a record.
    package = name.partition(":")[0].partition(".")[0]
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            folders = list(spec.submodule_search_locations or [])
            return f"the installed {folders[0] if folders else spec.origin}"
    return f"the package {package}"


def _code_in_config(folder: Path) -> list[tuple[str, Path]]:
    """Return the code that a run's config names. It holds more than the weights, as a reader."""

    def texts(value: object) -> Iterator[str]:
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from texts(inner)
        elif isinstance(value, str):
            yield value

    path = folder / "config.toml"
    try:
        return [(text, path) for text in texts(tomllib.loads(read_nested(path))) if is_code(text)]
    except ValueError:
        return []


NO_CODE = Trust()
