"""From TOML files and `--set` overrides to validated configs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from spirit.config.code import with_code
from spirit.config.plugins import file_of, with_file
from spirit.config.plugins.scripts import name_of
from spirit.config.plugins.trust import portable
from spirit.config.schema import HEAD_KEYS, IN_TURN, Config, Section
from spirit.errors import InputError, some, suggestion
from spirit.storage.files import read_nested

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SHIPPED = Path(__file__).parent.parent / "configs"
# The keys that belong to the part which another key names.
_OPTIONS_OF = {
    "model.backbone": ("model.backbone_options.", "model.backbone_weights"),
    "model.head": ("model.head_options.", "train.schedules."),
    "train.loss": ("train.loss_options.",),
    "sequence.model": ("sequence.options.",),
    "sequence.loss": ("sequence.loss_options.",),
}
_HEAD_KEYS = [f"model.{key}" for key in HEAD_KEYS]

# Dotted keys, such as "train.epochs", and their values.
Settings = dict[str, Any]
# The arguments of `--set`, or a program's dotted keys or nested tables.
Overrides = Iterable[str] | Mapping[str, Any]


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tables.items():
        if prefix + key == "stages" and isinstance(value, list):
            flat |= _flatten_stages(value)
        elif isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _flatten_stages(stages: list[Any]) -> Settings:
    """Give `[[stages]]` keys such as `stages.teacher.train.lr`. `stages` itself lists the names."""
    if not all(isinstance(stage, dict) and isinstance(stage.get("name"), str) for stage in stages):
        raise InputError("each of the [[stages]] must be a table with a name")
    names = [stage["name"] for stage in stages]
    if len(set(names)) < len(names) or any("." in name for name in names):
        raise InputError(f"the stages need different names without dots, not {some(names)}")
    flat: Settings = {"stages": names}
    for stage in stages:
        flat |= flatten(stage, f"stages.{stage['name']}.")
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
        settings = flatten(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; put paths with backslashes in 'single quotes'" if "\\" in text else ""
        raise InputError(f"{path}: is not valid TOML: {error}{hint}") from None
    for key in ("sweep.with", "table.rows", "ensemble.members"):
        if isinstance(settings.get(key), list):
            settings[key] = [str(locate(str(name), path.parent)) for name in settings[key]]
    for key, value in settings.items():
        file = file_of(value) if isinstance(value, str) else None
        if file and not file.exists() and (path.parent / file).exists():
            settings[key] = with_file(value, path.parent / file)
    if "extends" not in settings:
        return settings
    base = locate(str(settings.pop("extends")), path.parent)
    return overlay(read_settings(base, (*children, path.resolve())), settings)


def overlay(base: Settings, top: Settings) -> Settings:
    """Put `top` over `base`.

    Setting a key ends any sweep over it, `{}` empties a table, `stages` replaces all stages, and
    another backbone, head, loss or sequence model drops the options of the one before. Turning to
    a `leave-one-` split, or naming `data.held_out`, drops the lists of the split before.
    """
    emptied = tuple(f"{key}." for key, value in top.items() if value == {} and "." in key)
    if top.get("sweep") == {}:
        emptied += ("sweep.",)
    if "stages" in top:
        emptied += ("stages.",)
    old_split = ("data.train", "data.val", "data.test", "data.fold", "sweep.data.fold")
    if top.get("data.split") in IN_TURN and top["data.split"] != base.get("data.split"):
        emptied += (*old_split, "data.split", "sweep.data.split", "data.held_out")
    elif {"data.held_out", "sweep.data.held_out"} & top.keys() and "data.held_out" not in base:
        emptied += (*old_split, "data.split_file")
    replaced = [key for key in _OPTIONS_OF if key in base and top.get(key, base[key]) != base[key]]
    emptied += tuple(option for key in replaced for option in _OPTIONS_OF[key])
    if "model.frozen_blocks" in top:
        emptied += ("model.frozen_blocks_of",)
    elif "model.backbone" in replaced and base.get("model.frozen_blocks"):
        top = top | {"model.frozen_blocks_of": base["model.backbone"]}
    kept = {
        key: value
        for key, value in base.items()
        if key.removeprefix("sweep.") not in top and not key.startswith(emptied)
    }
    return kept | {key: value for key, value in top.items() if value != {}}


def parse_overrides(overrides: Overrides) -> Settings:
    """Parse `key=value`, where the value is TOML or else a string. A mapping needs no parsing."""
    if isinstance(overrides, Mapping):
        # As a file would hold them: paths become text, and tuples lists.
        return flatten(to_jsonable_python(_named(overrides), fallback=_plain))
    settings: Settings = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals):
            raise InputError(f"--set {override}: expected key=value, such as train.epochs=5")
        settings |= flatten({key: _named(_value(text))})
    return settings


def _named(value: Any) -> Any:
    """Put names in place of classes. `__main__:Class` would mean nothing to another process."""
    if isinstance(value, Mapping):
        return {key: _named(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_named(inner) for inner in value]
    if isinstance(value, str) and value.startswith("__main__:"):
        value = getattr(sys.modules["__main__"], value.partition(":")[2], value)
    if hasattr(value, "state_dict") and not isinstance(value, type):
        raise InputError(f"pass the class {type(value).__name__} itself, and not an instance of it")
    return name_of(value) if isinstance(value, type) else value


def _plain(value: Any) -> Any:
    """Take NumPy's numbers and arrays, and any path-like object."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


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
    """Check settings against the schema. `recipes.expand` also applies the short keys."""
    tables: dict[str, Any] = {}
    for key, value in settings.items():
        if key == "stages" or key in _HEAD_KEYS:
            continue
        *parents, last = key.split(".")
        table = tables
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise InputError(f"{source}: {parent} is a value, so {key} cannot be set")
        table[last] = value
    if "stages" in settings or "stages" in tables:
        tables["stages"] = _listed(settings.get("stages", []), tables.get("stages", {}), source)
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        faults = dict(_explain(fault, settings) for fault in reversed(error.errors()))
        raise InputError(f"{source}: " + "\n".join(reversed(faults.values()))) from None


def _listed(names: object, stages: dict[str, Any], source: object) -> list[Any]:
    if not isinstance(names, list):
        raise InputError(f"{source}: stages must be a list of tables, each under [[stages]]")
    if unknown := [name for name in stages if name not in names]:
        known = f"its stages are {some(names)}" if names else "it has no [[stages]]"
        raise InputError(f"{source}: has no stage {unknown[0]}; {known}")
    return [stages[name] for name in names]


def _explain(fault: Mapping[str, Any], settings: Settings) -> tuple[str, str]:
    place = list(fault["loc"][:2])
    if place[:1] == ["stages"] and len(fault["loc"]) > 2:
        place = ["stages", settings["stages"][place[1]], fault["loc"][2]]
    key = ".".join(map(str, place))
    if fault["type"] == "extra_forbidden":
        key = next((given for given in settings if f"{given}.".startswith(f"{key}.")), key)
        stage = "".join(f"{word}." for word in place[:2]) if len(place) > 2 else ""
        return key, f"unknown key {key}{suggestion(key, [stage + k for k in known_keys()])}"
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "value_error":
        return key, f"{key}: {cause}".removeprefix(": ")
    return key, f"{key} = {fault['input']!r:.80}: {cause[0].lower()}{cause[1:]}"


def known_keys() -> list[str]:
    sections = {name: value for name, value in Config() if isinstance(value, Section)}
    keys = [f"{name}.{key}" for name, section in sections.items() for key, _ in section]
    return ["task", "extends", "stages", *keys, *_HEAD_KEYS]


def settings_of(config: Config) -> Settings:
    """Return every setting, with users' code named as a run's folder names it."""
    return flatten(with_code(config, portable).model_dump(mode="json", exclude_none=True))


def to_toml(config: Config) -> str:
    """Write a config out in full, for a run's folder."""
    tables = with_code(config, portable).model_dump(mode="json", exclude_none=True)
    tables["stages"] = [
        {key: value for key, value in stage.items() if value not in ({}, [])}
        for stage in tables["stages"]
    ]
    return tomli_w.dumps(tables)


def for_dataset(root: Path | None, format: str | None, overrides: Overrides = ()) -> Config:
    """Return the default config for a dataset that was named on the command line."""
    named = {"data.root": root, "data.format": format} if root else {}
    return validate(named | parse_overrides(overrides), "--set")
