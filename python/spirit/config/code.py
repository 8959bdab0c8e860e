"""The places where a config may name a user's code."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from spirit.config.plugins import is_code
from spirit.config.plugins.trust import locate
from spirit.config.schema import Config

_CODE_KEYS = (
    ("data", "format"),
    ("model", "backbone"),
    ("model", "head"),
    ("train", "loss"),
    ("sequence", "model"),
    ("sequence", "loss"),
)


def with_code(config: Config, rename: Callable[[str], str]) -> Config:
    """Return a copy in which each name of a user's class is renamed."""

    def names_code(value: object) -> bool:
        return isinstance(value, str) and is_code(value)

    config = config.model_copy(deep=True)
    if names_code(config.task):
        config.task = rename(config.task)
    for section, key in _CODE_KEYS:
        if names_code(name := getattr(getattr(config, section), key)):
            setattr(getattr(config, section), key, rename(name))
        for stage in config.stages:
            if names_code(name := getattr(stage, section).get(key)):
                getattr(stage, section)[key] = rename(name)
    for stage in config.stages:
        if names_code(stage.objective):
            stage.objective = rename(stage.objective)
    return config


def code_names(config: Config) -> tuple[str, ...]:
    """List the user's classes that a config names."""
    names: list[str] = []

    def note(name: str) -> str:
        names.append(name)
        return name

    with_code(config, note)
    return tuple(dict.fromkeys(names))


def locate_code(settings: dict[str, Any], stored_in: Path) -> dict[str, Any]:
    """Make the names of code in a run's settings importable, or refuse them if not trusted."""
    keys = ("task", ".objective", *(".".join(key) for key in _CODE_KEYS))
    return settings | {
        key: locate(name, stored_in)
        for key, name in settings.items()
        if key.endswith(keys) and isinstance(name, str)
    }
