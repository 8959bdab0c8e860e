"""From TOML files and `--set` overrides to validated configs."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from spirit.config.schema import Config, Section
from spirit.errors import InputError, suggestion
from spirit.files import read_nested

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SHIPPED = Path(__file__).parent.parent / "configs"
MAX_RUNS = 1000

# Dotted keys, such as "train.epochs", and their values.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    """One run of a config, and the values of the swept keys that make it."""

    config: Config
    choices: Settings


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tables.items():
        is_table = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def locate(name: str, beside: Path = Path()) -> Path:
    """Find a config file by its path, or a shipped one by its name."""
    path = beside / Path(name).expanduser()
    bare = name.removeprefix("configs/").removesuffix(".toml")
    for candidate in (path, Path(f"{path}.toml"), SHIPPED / f"{bare}.toml"):
        if candidate.is_file():
            return candidate
    hint = suggestion(bare, shipped_names()) or f"; shipped are {', '.join(shipped_names())}"
    raise InputError(f"{path}: is neither a file nor a shipped config{hint}")


def read_settings(path: Path, children: tuple[Path, ...] = ()) -> Settings:
    """Read a file on top of the one that it extends."""
    if path.resolve() in children or len(children) > 32:
        raise InputError(f"{path}: extends itself, or more than 32 other files")
    text = read_nested(path, limit_mb=4)
    try:
        own = flatten(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; put paths with backslashes in 'single quotes'" if "\\" in text else ""
        raise InputError(f"{path}: is not valid TOML: {error}{hint}") from None
    if isinstance(own.get("sweep.with"), list):
        own["sweep.with"] = [str(locate(str(name), path.parent)) for name in own["sweep.with"]]
    if "extends" not in own:
        return own
    base = locate(str(own.pop("extends")), path.parent)
    return overlay(read_settings(base, (*children, path.resolve())), own)


def overlay(base: Settings, top: Settings) -> Settings:
    """Put `top` over `base`.

    Setting a key ends any sweep over it, `{}` empties a table, and another backbone drops the
    options and weights of the one before.
    """
    emptied = tuple(f"{key}." for key, value in top.items() if value == {} and "." in key)
    if top.get("sweep") == {}:
        emptied += ("sweep.",)
    if top.get("model.backbone", before := base.get("model.backbone")) != before and before:
        emptied += ("model.backbone_options.", "model.backbone_weights")
    kept = {
        key: value
        for key, value in base.items()
        if key.removeprefix("sweep.") not in top and not key.startswith(emptied)
    }
    return kept | {key: value for key, value in top.items() if value != {}}


def parse_overrides(overrides: Iterable[str]) -> Settings:
    """Parse `key=value`, where the value is TOML or else a string."""
    settings: Settings = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals):
            raise InputError(f"--set {override}: expected key=value, such as train.epochs=5")
        settings |= flatten({key: _value(text)})
    return settings


def _value(text: str) -> Any:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        # A shell strips the quotes from ["VID01","VID02"].
        if text.startswith("[") and text.endswith("]") and text.count("[") == 1:
            return [_value(item.strip()) for item in text[1:-1].split(",") if item.strip()]
        return text
    # No key takes a date, but a folder may be named like one.
    return value if isinstance(value, str | int | float | list | dict) else text


def validate(settings: Settings, source: object) -> Config:
    tables: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, last = key.split(".")
        table = tables
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise InputError(f"{source}: {parent} is a value, so {key} cannot be set")
        table[last] = value
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        faults = dict(_explain(fault, settings) for fault in reversed(error.errors()))
        raise InputError(f"{source}: " + "\n".join(reversed(faults.values()))) from None


def _explain(fault: Mapping[str, Any], settings: Settings) -> tuple[str, str]:
    key = ".".join(str(part) for part in fault["loc"][:2])
    if fault["type"] == "extra_forbidden":
        key = next((given for given in settings if f"{given}.".startswith(f"{key}.")), key)
        return key, f"unknown key {key}{suggestion(key, known_keys())}"
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "value_error":
        return key, f"{key}: {cause}".removeprefix(": ")
    return key, f"{key} = {fault['input']!r:.80}: {cause[0].lower()}{cause[1:]}"


def known_keys() -> list[str]:
    sections = {name: value for name, value in Config() if isinstance(value, Section)}
    keys = [f"{name}.{key}" for name, section in sections.items() for key, _ in section]
    return ["task", "extends", *keys]


def load(name: str, overrides: Sequence[str] = ()) -> list[Variant]:
    """Return a config's runs: one, or one for each combination of its `[sweep]`."""
    path, given = locate(name), parse_overrides(overrides)
    settings = overlay(read_settings(path), given)
    axes = {k.removeprefix("sweep."): v for k, v in settings.items() if k.startswith("sweep.")}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{path}: sweep.{key} must be a list of values")
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise InputError(f"{path}: the sweep is past the limit of {MAX_RUNS} runs")
    variants = []
    for values in itertools.product(*axes.values()):
        choices, merged = dict(zip(axes, values, strict=True)), settings
        if "with" in choices:
            part = locate(str(choices["with"]))
            merged = overlay(overlay(merged, read_settings(part)), given)
            choices["with"] = part.stem
        merged = {
            key: value
            for key, value in (merged | choices).items()
            if key != "with" and not key.startswith("sweep.")
        }
        variants.append(Variant(validate(merged, path), choices))
    return variants


def load_single(name: str, overrides: Sequence[str] = ()) -> Config:
    """Return a config's first run."""
    return load(name, overrides)[0].config


def settings_of(config: Config) -> Settings:
    return flatten(config.model_dump(mode="json", exclude_none=True))


def to_toml(config: Config) -> str:
    return tomli_w.dumps(config.model_dump(mode="json", exclude_none=True))


def for_dataset(root: Path | None, format: str | None, overrides: Sequence[str] = ()) -> Config:
    """Return the default config for a dataset that was named on the command line."""
    named = {"data.root": root, "data.format": format} if root else {}
    return validate(named | parse_overrides(overrides), "--set")
