"""Users' code in stored runs: how it is named there, and when it may be run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from spirit.errors import InputError
from spirit.plugins import file_of, is_code, with_file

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
        for users_name in self.named:
            if portable(users_name) == portable(name):
                return users_name
        file, folder = file_of(name), stored_in.absolute().parent
        copy = folder / CODE_FOLDER / file.name if file else None
        if not self.stored_code:
            raise InputError(
                f"{stored_in}: needs the code {name}, which could do anything on this machine. "
                f"If you trust {copy or 'it'}, add --trust-code (in Python, trust_code=True)"
            )
        if not copy:
            return name
        for candidate in (copy, folder / copy.name):
            if candidate.is_file():
                return with_file(name, candidate)
        raise InputError(
            f"{stored_in}: needs {copy.name}, which its run keeps in {CODE_FOLDER}/. "
            "Put that file or folder beside it"
        )


NO_CODE = Trust()
