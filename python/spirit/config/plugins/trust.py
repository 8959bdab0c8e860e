"""Users' code in stored runs: how it is named there, and when it may be run.

Trust is decided once, where a command or a public call begins, and holds until that call returns.
It is checked in one place: `locate`, through which every name from a stored file must pass. The
decision belongs to its thread, so no other call shares it, and by default nothing is trusted.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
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
class _Trust:
    """Which of the code that a stored file names may be run.

    Attributes:
        everything: The user has passed `--trust-code`.
        copies: The code in the runs that `spirit.train` has returned to this program.
        own: The code that the user's own config names. It stands in for stored code of that name.
    """

    everything: bool = False
    copies: tuple[str, ...] = ()
    own: tuple[str, ...] = ()


_TRUST = ContextVar("trust", default=_Trust())  # noqa: B039 - it is frozen


def trusting(trust_code: bool, *runs: object) -> AbstractContextManager[None]:
    """Decide, for the length of a public call, whether stored code may run.

    Args:
        trust_code: The caller's `trust_code`, or `--trust-code`.
        runs: The runs as the caller gave them. What `spirit.train` returned is trusted anyway.
    """
    outer = _TRUST.get()
    copies = tuple(name for run in runs for name in getattr(run, "_trusted_code", ()))
    everything = outer.everything or trust_code
    return _under(replace(outer, everything=everything, copies=copies + outer.copies))


def using_own_code(names: Iterable[str]) -> AbstractContextManager[None]:
    """Let the code that the user has named stand in for stored code of the same name."""
    outer = _TRUST.get()
    return _under(replace(outer, own=(*names, *outer.own)))


@contextmanager
def _under(trust: _Trust) -> Iterator[None]:
    token = _TRUST.set(trust)
    try:
        yield
    finally:
        _TRUST.reset(token)


def locate(name: str, stored_in: Path) -> str:
    """Turn a name from the file `stored_in` into one that can be imported, or refuse it."""
    if not is_code(name):
        return name
    require_trust([(name, stored_in)])
    return _users_own(name) or _stored_name(name, stored_in)


def require_trust(names: Iterable[tuple[str, Path]]) -> None:
    """Refuse stored code that is not trusted, and name all that `--trust-code` would run."""
    trust = _TRUST.get()
    stored = [(name, path) for name, path in names if is_code(name) and not _users_own(name)]
    # This refuses a file that is missing. Were it trusted, another could take its place.
    stored = [pair for pair in stored if _stored_name(*pair) not in trust.copies]
    if trust.everything or not stored:
        return
    stored += [pair for _, path in stored for pair in _code_in_config(path.parent)]
    places = dict.fromkeys(_place(name, path) for name, path in stored if not _users_own(name))
    name, path = stored[0]
    raise InputError(
        f"{path}: needs the code {name}, which could do anything on this machine. If you trust "
        f"{' and '.join(filter(None, places))}, add --trust-code (in Python, trust_code=True)"
    )


def _users_own(name: str) -> str | None:
    return next((own for own in _TRUST.get().own if portable(own) == portable(name)), None)


def _stored_name(name: str, stored_in: Path) -> str:
    return with_file(name, _stored_file(name, stored_in)) if file_of(name) else name


def _stored_file(name: str, stored_in: Path) -> Path:
    """Return the one file that a stored name stands for: in `code/`, or else beside the weights."""
    folder, file = stored_in.parent.resolve(), portable(name).rpartition(":")[0]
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

    path = folder / "config.toml"
    try:
        settings = tomllib.loads(read_nested(path))
    except ValueError:
        return []
    return [(text, path) for text in texts_in(settings) if is_code(text)]


def texts_in(value: object) -> Iterator[str]:
    """Yield every string among the values of nested dicts and lists."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from texts_in(inner)
    elif isinstance(value, str):
        yield value
