"""A run's copy of the user's code."""

from __future__ import annotations

from pathlib import Path

from spirit.config.code import code_names, with_code
from spirit.config.plugins import file_of, source_file, with_file
from spirit.config.plugins.trust import CODE_FOLDER
from spirit.config.schema import Config, Sequence
from spirit.errors import InputError
from spirit.storage.files import copy_file
from spirit.storage.runs.folder import Run


def _copies(config: Config, folder: Path) -> dict[Path, Path]:
    """Map each copy in a run's folder to the file that the config names."""
    copies: dict[Path, Path] = {}
    for name in code_names(config):
        source = source_file(name)
        copy = folder / CODE_FOLDER / (source.name if file_of(name) else f"{name.split(':')[0]}.py")
        if not source.is_file():
            raise InputError(f"{source}: no such file; it is named in {name}")
        if copies.setdefault(copy, source).resolve() != source.resolve():
            raise InputError(f"{source} and {copies[copy]} have the same name; rename one")
    return copies


def check_same_code(config: Config, run: Run) -> None:
    """Refuse to go on under other code than has trained the run. The rest may be mended."""
    folder = run.folder
    begun = [s for s in config.stages if run.has_done(s.name) or run.state(s.name).exists()]
    used = config.model_copy(update={"stages": begun})
    # Sequence models come last.
    has_sequence_begun = any(stage.objective == "sequence" for stage in begun)
    if not has_sequence_begun and config.stages[-1] not in begun:
        used = used.model_copy(update={"sequence": Sequence()})
    for copy, source in _copies(used, folder).items():
        if copy.exists() and copy.read_bytes() != source.read_bytes():
            raise InputError(
                f"{source}: has changed since {folder} was started, with {copy}. Put that back to "
                "go on, or choose another --out"
            )


def copy_code(config: Config, folder: Path) -> None:
    for copy, source in _copies(config, folder).items():
        if copy.resolve() != source.resolve():
            copy_file(source, copy)


def with_copied_code(config: Config, folder: Path) -> Config:
    """Point at the run's copies, so that editing a file does not reach a run that is under way."""

    def copied(name: str) -> str:
        file = file_of(name)
        return with_file(name, folder.resolve() / CODE_FOLDER / file.name) if file else name

    return with_code(config, copied)
