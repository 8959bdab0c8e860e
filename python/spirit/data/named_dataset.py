"""The settings of a dataset that a command names, either by its folder or by a config."""

from __future__ import annotations

from pathlib import Path

from spirit.config.experiments import load_config
from spirit.config.schema import Config
from spirit.config.settings import Overrides, for_dataset
from spirit.data.corpus import with_root
from spirit.errors import InputError


def is_dataset(source: Path) -> bool:
    """Whether a path is a folder or a label file, and neither a config nor a config's name."""
    return source.exists() and source.suffix != ".toml"


def config_for(source: Path, format: str | None, overrides: Overrides) -> Config:
    """Take a dataset's folder with its format, or else a config."""
    if format:
        return for_dataset(source, format, overrides)
    if is_dataset(source):
        raise InputError(
            f"{source}: name its layout with --format. For your own labels, that is --format table"
        )
    config = load_config(str(source), overrides)
    return config.model_copy(update={"data": with_root(config.data)})
