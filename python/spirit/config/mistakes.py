"""Explaining a setting that the schema refuses: where it was written, and what was meant."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from spirit.config.options import NUMBER, WHOLE_NUMBER, what_is_wanted
from spirit.config.schema import HEAD_KEYS, Config, Section, Stage
from spirit.errors import InputError

# The keys of a file that are resolved before the schema sees it.
_OUTSIDE_SCHEMA = ("extends", "sweep", "table", "ensemble")
_REMOVED = {
    "model.phase_head": "model.phase_head has been removed. To learn phases beside triplets, set "
    'tracks = ["triplet", "phase"]'
}


def is_under(key: str, name: str) -> bool:
    """Whether a dotted key is `name`, or lies in the table `name`."""
    return key == name or key.startswith(f"{name}.")


def ignored_notice(keys: Sequence[str], reason: str) -> str:
    return f"{', '.join(keys)} {'is' if len(keys) == 1 else 'are'} ignored, because {reason}"


def explain(
    error: ValidationError, settings: Mapping[str, Any], source: object, origins: Mapping[str, str]
) -> InputError:
    """Give a line for each faulty key, led by the place where the user wrote it."""
    faults = defaultdict(list)
    for fault in error.errors():
        faults[_key_of(fault, settings)].append(fault)
    lines = []
    for key, of_key in faults.items():
        written = (origin for typed, origin in origins.items() if is_under(typed, key))
        lines.append(f"{next(written, source)}: {_cause(key, of_key)}")
    return InputError("\n".join(lines))


def _key_of(fault: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """Return the dotted key, as it was written, of one of pydantic's errors."""
    place = fault["loc"]
    if place[:1] == ("stages",) and len(place) > 2:
        key = f"stages.{settings['stages'][place[1]]}.{place[2]}"
    else:
        key = ".".join(map(str, place[:2]))
    if fault["type"] == "extra_forbidden":
        return next((written for written in settings if is_under(written, key)), key)
    return key


def _cause(key: str, faults: Sequence[Mapping[str, Any]]) -> str:
    """A key that takes several forms has a fault for each of them."""
    fault = faults[0]
    if fault["type"] == "extra_forbidden":
        return _REMOVED.get(key) or f"unknown key {key}{_hint(key)}"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}"
    if fault["type"] == "model_type":
        return f"{key} is a table, so name one of its keys: {', '.join(_names_in(key))}"
    wanted = [
        what_is_wanted(other) for other in faults if repr(other["input"]) == repr(fault["input"])
    ]
    if NUMBER in wanted:
        wanted = [text for text in wanted if text != WHOLE_NUMBER]
    cause = ", or ".join(dict.fromkeys(text[0].lower() + text[1:] for text in wanted))
    return f"{key} = {fault['input']!r:.80}: {cause}"


def _hint(key: str) -> str:
    """Suggest the key that was meant, or else list those of its table."""
    table, _, name = key.rpartition(".")
    if key.startswith("stages."):
        stage = ".".join(key.split(".")[:2])
        inner = key.removeprefix(f"{stage}.")
        meant = _closest(inner, [*Stage.model_fields, *_descriptions()])
        return f"; did you mean {stage}.{meant}?" if meant else ""
    if table and name in ("task", "tracks", "extends"):
        return f"; did you mean {name}? In a file, it must stand above the first [table]"
    if meant := _meant(table, name.lower().replace("-", "_")):
        return f"; did you mean {meant}?"
    if names := _names_in(table):
        return f"; the keys of [{table}] are {', '.join(names)}"
    return f"; the tables are {', '.join(_sections())}"


def _meant(table: str, name: str) -> str | None:
    """Look in the same table first, and for the same name before a similar one."""
    descriptions = _descriptions()
    words = set(name.split("_"))
    for keys in ([f"{table}.{own}" for own in _names_in(table)], list(descriptions)):
        names = {key: key.rpartition(".")[2] for key in keys}
        closest_name = _closest(name, list(names.values()), 0.85)
        candidates = [
            *(key for key in keys if names[key] == closest_name),
            # As `learning_rate` is in the description of `lr`, and `size` in `image_size`.
            *(key for key in keys if len(words) > 1 and words <= descriptions[key]),
            *(key for key in keys if names[key] in words or words <= {*names[key].split("_")}),
            *(key for key in keys if words <= descriptions[key]),
        ]
        same_name = [key for key in descriptions if key.rpartition(".")[2] == name]
        if same_name or candidates:
            # Of `train.epochs` and `sequence.epochs`, `trian.epochs` is the first.
            return _closest(f"{table}.{name}", same_name, 0.7) or [*same_name, *candidates][0]
    return _closest(f"{table}.{name}".lstrip("."), [*descriptions, *_OUTSIDE_SCHEMA], 0.85)


def _closest(word: str, choices: list[str], closeness: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word, choices, 1, closeness)), None)


def _sections() -> dict[str, type[Section]]:
    return {name: type(value) for name, value in Config() if isinstance(value, Section)}


def _descriptions() -> dict[str, set[str]]:
    """Return every key, with the words of its name and its description."""
    texts = dict.fromkeys(["task", "tracks", "stages"], "")
    for table, section in _sections().items():
        for name, field in section.model_fields.items():
            if name != "frozen_blocks_of":
                texts[f"{table}.{name}"] = f"{name} {field.description}"
    texts |= {f"model.{name}": name for name in HEAD_KEYS}
    return {key: set(re.findall("[a-z]+", text.lower())) for key, text in texts.items()}


def _names_in(table: str) -> list[str]:
    parts = (key.rpartition(".") for key in _descriptions())
    return [name for own_table, _, name in parts if table and own_table == table]
