"""What our own predictions say of themselves: their classes, their rate and their mode.

A folder has it in about.json. A JSON file has the challenge's form, which has no room for it, so
it lies in a hidden file beside that.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from spirit.data.classes import from_lists, to_lists
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.storage.files import check_format, hash_file, read_json, write_json

FORMAT, VERSION = "spirit-phase-predictions", 2
ABOUT = "about.json"


@dataclass(frozen=True)
class About:
    """`rates` says, for each video of a folder, how many of its frame numbers make a second."""

    classes: Classes
    label_fps: int = 1
    mode: str = "unknown"
    rates: Mapping[str, float] = field(default_factory=dict)


def _place(path: Path) -> Path:
    if path.suffix.lower() == ".json" and not path.is_dir():
        return path.with_name(f".{path.name}.about")
    return (path.parent if path.name.lower().endswith("-phase.txt") else path) / ABOUT


def write_about(path: Path, about: About) -> None:
    content = {"format": FORMAT, "version": VERSION, **to_lists(about.classes)}
    content |= {"label_fps": about.label_fps, "mode": about.mode, "rates": about.rates}
    write_json(_place(path), content | ({"checksum": hash_file(path)} if path.is_file() else {}))


def read_about(path: Path) -> About | None:
    """Take a folder of predictions, a file in it, or a JSON file that nobody has changed since."""
    if not (file := _place(path)).is_file():
        return None
    content = read_json(file)
    check_format(file, content, FORMAT, VERSION)
    if "checksum" in content and content["checksum"] != hash_file(path):
        return None
    if type(fps := content.get("label_fps", 1)) is not int or not 1 <= fps <= 1000:
        raise InputError(f"{file}: its label_fps must be a whole number from 1")
    rates = content.get("rates", {})
    if not isinstance(rates, dict) or not all(type(r) is float and r > 0 for r in rates.values()):
        raise InputError(f"{file}: its rates must give each video a number above 0")
    return About(from_lists(content, file), fps, content.get("mode", "unknown"), rates)
