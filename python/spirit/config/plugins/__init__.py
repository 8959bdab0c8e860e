"""Finding a class by the name in a config: one of ours, or one from the user's file or package.

`registries.py` lists our own parts. `trust.py` decides whether the code that a stored run names
may be run, and `scripts.py` saves a class that was defined in a script or a notebook.
"""

from __future__ import annotations

import hashlib
import importlib
import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from spirit.config.names import known_name
from spirit.errors import InputError, first_line, suggestion

# How the temporary folder begins to which a script's classes are written.
SCRIPT_FOLDER = "spirit-code-"
_CODE_NAME = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+)")


def is_code(name: str) -> bool:
    """Whether a name is like `my_idea.py:Head` or `package.module:Head`."""
    return bool(_CODE_NAME.fullmatch(name))


def file_of(name: str) -> Path | None:
    """Return the file in `my_idea.py:Head`, and None for any other kind of name."""
    source = name.rpartition(":")[0]
    return Path(source).expanduser() if is_code(name) and source.endswith(".py") else None


def with_file(name: str, file: Path) -> str:
    """Name the same class in another file."""
    return f"{file}:{name.rpartition(':')[2]}"


def short_name(setting: Any) -> Any:
    """Call a script's class by its own name, since its file is another in every process."""
    is_from_script = isinstance(setting, str) and SCRIPT_FOLDER in setting
    return setting.rpartition(":")[2] if is_from_script else setting


@dataclass(frozen=True, eq=False)
class Registry:
    """One kind of part, such as heads. Nothing is imported until a part is asked for.

    Attributes:
        key: The config key that names such a part, for messages.
        base: The class that every such part derives from, as `package.module:Class`.
        built_in: What each of our short names stands for, in the same form.
    """

    key: str
    base: str
    built_in: Mapping[str, str]

    def check(self, name: str) -> str:
        """Return a name as we spell it, or refuse it if it is neither ours nor like code's."""
        name = known_name(name, self.built_in)
        if name not in self.built_in and not is_code(name):
            example = f"my_idea.py:{self.base.rpartition(':')[2]}"
            raise InputError(
                f"{name!r} is not one of {', '.join(self.built_in)}, nor a class of your own "
                f"such as {example}{suggestion(name, self.built_in)}"
            )
        return name

    def find(self, name: str) -> Any:
        """Import the class. This runs its code: see `trust.py` for names in stored files."""
        name = self.check(name)
        base, found = _import(self.base), _import(self.built_in.get(name, name))
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(
                f"{self.key}: {name} must be a class that derives from "
                f"spirit.extend.{base.__name__}"
            )
        return found


def source_file(name: str) -> Path:
    """Return the file that holds a user's class, importing it if it is in a package."""
    return file_of(name) or Path(str(_module(name).__file__))


def code_identity(name: str) -> str:
    """Name a user's class by its source, wherever that lies. Any other name stays as it is.

    A class in a package may depend on any module of that package.
    """
    if not is_code(name):
        return name
    files = [source_file(name)]
    if not file_of(name):
        folders = getattr(sys.modules[re.split("[.:]", name)[0]], "__path__", [])
        files += sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    checksum = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return f"{checksum.hexdigest()[:32]} {name.rpartition(':')[2]}"


def _import(name: str) -> Any:
    module, attribute = _module(name), name.rpartition(":")[2]
    if not hasattr(module, attribute):
        hint = suggestion(attribute, vars(module))
        raise InputError(f"{module.__file__}: has no class {attribute}{hint}")
    return getattr(module, attribute)


def _module(name: str) -> ModuleType:
    source, file = name.rpartition(":")[0], file_of(name)
    if source.startswith("spirit.") and not file:
        return importlib.import_module(source)
    if file and not file.is_file():
        raise InputError(f"{file}: no such file; it is named in {name}")
    try:
        return _run_file(file) if file else importlib.import_module(source)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if file and frame.filename == str(file)]
        where = f"{source}, line {lines[-1]}" if lines else source
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"{where}: cannot be imported: {cause}") from error


def _run_file(path: Path) -> ModuleType:
    """Run a file once for each content, so that a notebook sees edits and a copy is the same."""
    source = path.read_bytes()
    name = f"spirit_user_code_{hashlib.sha256(source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
