"""The places where a config may name a user's code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from spirit.config.plugins import is_code
from spirit.config.plugins.trust import locate
from spirit.config.schema import Config, Stage

# For each table, its keys that take a class.
_CODE_KEYS = {
    "data": ("format",),
    "model": ("backbone", "head"),
    "train": ("loss",),
    "sequence": ("model", "loss"),
}


def with_code(config: Config, rename: Callable[[str], str]) -> Config:
    """Return a copy in which each name of a user's class is renamed."""

    def renamed(table: Mapping[str, Any], *keys: str) -> dict[str, str]:
        return {key: rename(table[key]) for key in keys if is_code(str(table.get(key)))}

    def renamed_stage(stage: Stage) -> Stage:
        changes: dict[str, Any] = renamed(dict(stage), "objective")
        for name, keys in _CODE_KEYS.items():
            changes[name] = getattr(stage, name) | renamed(getattr(stage, name), *keys)
        return stage.model_copy(update=changes)

    changes: dict[str, Any] = renamed(dict(config), "task")
    for name, keys in _CODE_KEYS.items():
        section = getattr(config, name)
        changes[name] = section.model_copy(update=renamed(dict(section), *keys))
    return config.model_copy(update=changes | {"stages": list(map(renamed_stage, config.stages))})


def code_names(config: Config) -> tuple[str, ...]:
    """List the user's classes that a config names."""
    names: dict[str, str] = {}
    with_code(config, lambda name: names.setdefault(name, name))
    return tuple(names)


def locate_code(settings: dict[str, Any], stored_in: Path) -> dict[str, Any]:
    """Make the names of code in a run's settings importable, or refuse them if not trusted."""
    in_tables = [f"{name}.{key}" for name, keys in _CODE_KEYS.items() for key in keys]
    return settings | {
        key: locate(name, stored_in)
        for key, name in settings.items()
        if key.endswith(("task", ".objective", *in_tables)) and isinstance(name, str)
    }
