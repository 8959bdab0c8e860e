"""From TOML files and `--set` overrides to validated configs."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from spirit.config.code import with_code
from spirit.config.mistakes import explain, is_under
from spirit.config.names import known_name
from spirit.config.plugins import file_of, with_file
from spirit.config.plugins.trust import portable
from spirit.config.roots import moved_with_root
from spirit.config.schema import HEAD_KEYS, IN_TURN, Config
from spirit.errors import InputError, some, suggestion
from spirit.storage.files import read_nested

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SHIPPED = Path(__file__).parent.parent / "configs"
# The keys that belong to the part which another key names.
_OPTIONS_OF = {
    "model.backbone": ("model.backbone_options", "model.backbone_weights"),
    "model.head": ("model.head_options", "train.schedules"),
    "train.loss": ("train.loss_options",),
    "sequence.model": ("sequence.options",),
    "sequence.loss": ("sequence.loss_options",),
}
_HEAD_KEYS = [f"model.{key}" for key in HEAD_KEYS]

# Dotted keys, such as "train.epochs", and their values.
Settings = dict[str, Any]
# The arguments of `--set`, or a program's dotted keys or nested tables.
Overrides = Iterable[str] | Mapping[str, Any]
# The keys that the user wrote, each with the place: `--set`, or a file of their own.
Origins = dict[str, str]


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
    if path.is_dir():
        raise InputError(
            f"{path}: is a folder, and not a config. To write a config for a dataset, run "
            f"`spirit init {shlex.quote(name)}`"
        )
    files = [file.name for file in path.parent.glob("*.toml")]
    listed = f". The shipped configs are {', '.join(shipped_names())}"
    hint = suggestion(path.name, files, 0.8) or suggestion(bare, shipped_names()) or listed
    raise InputError(f"{path}: is neither a file nor a shipped config{hint}")


def read_settings(
    path: Path, origins: Origins | None = None, children: tuple[Path, ...] = ()
) -> Settings:
    """Read a file on top of the one that it extends, and add the user's own keys to `origins`."""
    if path.resolve() in children or len(children) > 32:
        raise InputError(f"{path}: extends itself, or more than 32 other files")
    text = read_nested(path, limit_mb=4)
    try:
        settings = flatten(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; put paths with backslashes in 'single quotes'" if "\\" in text else ""
        raise InputError(f"{path}: is not valid TOML: {error}{hint}") from None
    # A sweep writes its runs' configs before they start, so only its own folder is a run by then.
    folders = path.absolute().parents[:2] if path.name == "config.toml" else ()
    is_stored = any((folder / "run.json").is_file() for folder in folders)
    settings = migrate(settings, is_stored)
    if origins is not None and not is_stored and SHIPPED not in path.parents:
        for key in settings:
            origins.setdefault(plain_key(key), str(path))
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
    return overlay(read_settings(base, origins, (*children, path.resolve())), settings)


def migrate(settings: Settings, is_stored: bool = True) -> Settings:
    """Bring the settings that an earlier release wrote into a run to today's keys.

    Each such config has `model.phase_head`, and so have the copies that people make of one. Only a
    stored run may still have it switched on.
    """
    old = [key for key in settings if key.endswith("model.phase_head")]
    if any(settings[key] for key in old):
        if not is_stored:
            return settings
        settings = settings | {"tracks": _with_phase(settings)}
    return {key: value for key, value in settings.items() if key not in old}


def _with_phase(settings: Settings) -> list[str]:
    first = known_name(str(settings.get("task", "triplets")))
    return list(dict.fromkeys([*(settings.get("tracks") or [first]), "phase"]))


def overlay(base: Settings, top: Settings) -> Settings:
    """Put `top` over `base`. Setting a key ends any sweep over it, and `{}` unsets a key."""
    base = base | moved_with_root(base, top)
    if not _replaces(base, top, "data.root"):
        top = _with_earlier_drops(base, top)
    dropped = _made_obsolete(base, top)
    if "model.frozen_blocks" in top:
        dropped.append("model.frozen_blocks_of")
    elif _replaces(base, top, "model.backbone") and base.get("model.frozen_blocks"):
        top = top | {"model.frozen_blocks_of": base["model.backbone"]}
    inherited = {
        key: value
        for key, value in base.items()
        if key.removeprefix("sweep.") not in top
        and not any(is_under(key, name) for name in dropped)
    }
    return inherited | {key: value for key, value in top.items() if value != {}}


def _with_earlier_drops(base: Settings, top: Settings) -> Settings:
    """To exclude another video must not bring back those that were excluded. `[]` does that."""
    lists = [settings.get("data.drop") for settings in (base, top)]
    if any(ids in (None, [], {}) for ids in lists):
        return top
    earlier, later = (ids if isinstance(ids, list) else [ids] for ids in lists)
    return top | {"data.drop": earlier + [id for id in later if id not in earlier]}


def _made_obsolete(base: Settings, top: Settings) -> list[str]:
    """Return the keys and tables of `base` that mean nothing under `top`."""
    obsolete = [key for key, value in top.items() if value == {} and ("." in key or key == "sweep")]
    if "stages" in top:
        obsolete.append("stages")
    for part, options in _OPTIONS_OF.items():
        if _replaces(base, top, part):
            obsolete += options
    # Holding out a case or a centre makes its own lists.
    lists = ["data.train", "data.val", "data.test", "data.split_file", "data.fold"]
    if top.get("data.split") in IN_TURN and top["data.split"] != base.get("data.split"):
        obsolete += [*lists, "sweep.data.fold", "data.split_official", "data.held_out"]
    elif {"data.held_out", "sweep.data.held_out"} & top.keys() and "data.held_out" not in base:
        obsolete += [*lists, "sweep.data.fold"]
    return obsolete


def _replaces(base: Settings, top: Settings, key: str) -> bool:
    return key in base and key in top and top[key] != base[key]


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
        settings |= _with_earlier_drops(settings, flatten({key: _named(_value(text))}))
    return settings


def origins_of(overrides: Overrides) -> Origins:
    place = "overrides" if isinstance(overrides, Mapping) else "--set"
    return dict.fromkeys(map(plain_key, parse_overrides(overrides)), place)


def plain_key(key: str) -> str:
    """Return the setting in a key such as `sweep.train.lr` or `table.demo.train.lr`."""
    if key.startswith("table."):
        key = key.split(".", 2)[-1]
    return key.removeprefix("sweep.")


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
    if not isinstance(value, type):
        return value
    from spirit.config.plugins.scripts import name_of

    return name_of(value)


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


def validate(settings: Settings, source: object, origins: Origins | None = None) -> Config:
    """Check settings against the schema. `recipes.expand` also applies the short keys.

    A mistake is reported under its key's place in `origins`, or else under `source`.
    """
    tables = _nested({key: value for key, value in settings.items() if key not in _HEAD_KEYS})
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        raise explain(error, settings, source, origins or {}) from None


def _nested(settings: Settings) -> dict[str, Any]:
    """Undo `flatten`."""
    tables: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, last = key.split(".")
        table = tables
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise InputError(f"{key}: cannot be set, because {parent} is a single value")
        if key != "stages":
            table[last] = copy(value)
    if "stages" in settings or "stages" in tables:
        tables["stages"] = _listed(settings.get("stages", []), tables.get("stages", {}))
    return tables


def _listed(names: object, stages: dict[str, Any]) -> list[Any]:
    if not isinstance(names, list) or not all(name in stages for name in names):
        raise InputError("stages must be a list of tables, each under [[stages]]")
    if unknown := [name for name in stages if name not in names]:
        known = f"its stages are {some(names)}" if names else "it has no [[stages]]"
        raise InputError(f"stages.{unknown[0]}: the config has no stage {unknown[0]}; {known}")
    return [stages[name] for name in names]


def settings_of(config: Config) -> Settings:
    """Return every setting, with users' code named as a run's folder names it."""
    return flatten(with_code(config, portable).model_dump(mode="json", exclude_none=True))


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps(_nested(settings))


def for_dataset(root: Path | None, format: str | None, overrides: Overrides = ()) -> Config:
    """Return the default config for a dataset that was named on the command line."""
    named = {"data.root": root, "data.format": format} if root else {}
    return validate(named | parse_overrides(overrides), "--set", origins_of(overrides))


def refuse_unused(overrides: Overrides, used: Collection[str], command: str) -> None:
    """Refuse a setting that a command would not act on.

    Args:
        overrides: What the user gave with `--set`.
        used: The keys and tables that the command reads, such as `[*LABEL_KEYS, "data.drop"]`.
        command: Its name, such as `spirit summary`.
    """
    origins = origins_of(overrides)
    for key, value in parse_overrides(overrides).items():
        if not any(is_under(key, name) for name in used):
            place = origins[plain_key(key)]
            # A misspelt key gets its suggestion.
            validate({key: value}, place)
            takes = ", ".join(name if "." in name else f"the keys of [{name}]" for name in used)
            raise InputError(
                f"{place}: {command} does not use {key}, so leave it out. It takes {takes}"
            )
