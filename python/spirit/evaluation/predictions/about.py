"""What our own predictions say of themselves: their classes, their rate and their mode.

A folder has it in about.json. A JSON file has the challenge's form, which has no room for it, so
it is part of the file's record in the manifest.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from spirit.data.labels.classes import from_lists, to_lists
from spirit.data.lineage import Lineage, Seen
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.storage.files import check_format, hash_file, read_json, write_json
from spirit.storage.manifest import annotate, record_of

FORMAT, VERSION = "spirit-phase-predictions", 3
ABOUT = "about.json"
# Every other list of strings holds the classes of a track.
_LINEAGE_KEYS = ("trained_on", "selected_on")


@dataclass(frozen=True)
class About:
    """What was predicted, and by what kind of model.

    Attributes:
        rates: For each video of a folder, how many of its frame numbers make a second.
        train_counts: How many of the model's training frames show each class, by its name.
        lineage: The recordings that the model has learnt from. In one recording's `Scores`, it
            has only that recording, if any.
        seen: Which of the predicted videos those are, by name, if `spirit eval` has found out.
    """

    classes: Classes
    label_fps: int = 1
    mode: str = "unknown"
    rates: Mapping[str, float] = field(default_factory=dict)
    train_counts: Mapping[str, int] = field(default_factory=dict)
    lineage: Lineage = field(default_factory=Lineage)
    seen: Seen = field(default_factory=Seen)

    def stored(self) -> dict[str, Any]:
        content = {"format": FORMAT, "version": VERSION, **to_lists(self.classes)}
        content |= {"label_fps": self.label_fps, "mode": self.mode, "rates": self.rates}
        content |= {f"videos_{key}": names for key, names in asdict(self.seen).items() if names}
        return content | {"train_counts": self.train_counts, **asdict(self.lineage)}


def _is_one_file(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".csv") and not path.is_dir()


def write_about(path: Path, about: About) -> None:
    """Describe a folder of predictions, or a JSON file that has just been written."""
    if _is_one_file(path):
        annotate(path, "eval", about.stored())
    else:
        write_json(path / ABOUT, about.stored())


def read_about(path: Path) -> About | None:
    """Take a folder, a file in it, or a JSON or CSV file that nobody has changed since."""
    if not _is_one_file(path):
        file = (path.parent if path.name.lower().endswith("-phase.txt") else path) / ABOUT
        return _parsed(file, read_json(file)) if file.is_file() else None
    record = record_of(path)
    if record and record.about:
        return _parsed(path, record.about)
    # Before there was a manifest, it lay in a hidden file beside the predictions.
    file = path.with_name(f".{path.name}.about")
    if file.is_file() and (content := read_json(file)).get("checksum") == hash_file(path):
        return _parsed(file, content)
    return None


def _parsed(file: Path, content: Mapping[str, Any]) -> About:
    check_format(file, content, FORMAT, VERSION)
    if type(fps := content.get("label_fps", 1)) is not int or not 1 <= fps <= 1000:
        raise InputError(f"{file}: its label_fps must be a whole number from 1")
    rates = content.get("rates", {})
    if not isinstance(rates, dict) or not all(type(r) is float and r > 0 for r in rates.values()):
        raise InputError(f"{file}: its rates must give each video a number above 0")
    counts = content.get("train_counts", {})
    if not isinstance(counts, dict) or not all(type(count) is int for count in counts.values()):
        raise InputError(f"{file}: its train_counts must give each class a whole number")

    def texts(key: str) -> list[str]:
        found = content.get(key, [])
        if not (isinstance(found, list | tuple) and all(type(text) is str for text in found)):
            raise InputError(f"{file}: its {key} must be a list of strings")
        return list(found)

    lineage = Lineage.of(texts("trained_on"), texts("selected_on"))
    seen = Seen(texts("videos_trained_on"), texts("videos_selected_on"))
    mode = content.get("mode", "unknown")
    lists = {key: value for key, value in content.items() if not key.endswith(_LINEAGE_KEYS)}
    return About(from_lists(lists, file), fps, mode, rates, counts, lineage, seen)
