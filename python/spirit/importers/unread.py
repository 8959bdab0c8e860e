"""Files that may hold labels in a form that is not read, and what to do with each."""

from __future__ import annotations

import re
from pathlib import Path

from spirit.data.labels.tables import Sheet
from spirit.data.sources.layout import OTHER_RECORDINGS, VIDEO_SUFFIXES
from spirit.storage.manifest import MANIFEST

AS_A_TABLE = "write them as a table with the header video,start,end,phase"
_CURES = {
    ".boris": "export its aggregated events from BORIS",
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as .xlsx"),
    **dict.fromkeys((".zip", ".7z", ".rar", ".gz", ".tgz", ".tar", ".bz2", ".xz"), "unpack it"),
}
# These hold labels, as a rule.
_LABELS = {".xls", ".xlsb", ".ods", ".numbers", ".textgrid", ".jsonl", ".ndjson"}
# Recordings, sound, code, settings, weights, and what we and annotation tools keep for ourselves.
_NO_LABELS = VIDEO_SUFFIXES | OTHER_RECORDINGS | {".wav", ".mp3", ".m4a", ".flac", ".aac", ".gif"}
_NO_LABELS |= {".py", ".pyc", ".sh", ".ipynb", ".toml", ".ini", ".lock", ".pfsx", ".svg", ".webp"}
_NO_LABELS |= {".safetensors", ".pt", ".pth", ".onnx", ".frames", ".thm"}
_NOTES = re.compile(r"(readme|licen[cs]e|notice|citation|changelog)\b.*|thumbs\.db|classes\..*")
_TIMES = re.compile(rb'(?i)["<\s](start|begin|onset|segments?|frame|timestamp)\w*["=>\s]')
_NAMES = re.compile(rb'(?i)["<\s](label|phase|step|annotation|event|class|categor)\w*["=>\s]')
_SPLIT = re.compile(rb'(?i)\W*"(train|val|test|folds)"\s*:\s*\[')
_NUMBER = re.compile(r"\d[\d.:,]*")


def holds_no_labels(path: Path) -> bool:
    """Whether a file's name shows that nothing is lost by passing over it."""
    name = path.name.lower()
    if name in ("labels.toml", "annotations.toml"):
        return False
    return path.suffix.lower() in _NO_LABELS or name == MANIFEST or bool(_NOTES.fullmatch(name))


def is_split_file(head: bytes) -> bool:
    return bool(_SPLIT.match(head))


def likely_holds_labels(path: Path, head: bytes) -> bool:
    """Tell by its suffix or, for JSON and XML, by keys for both times and labels."""
    if path.suffix.lower() in (".json", ".xml"):
        return bool(_TIMES.search(head) and _NAMES.search(head))
    return path.suffix.lower() in _LABELS


def cure(path: Path) -> str:
    """Say how to make a file's labels readable."""
    return _CURES.get(path.suffix.lower(), AS_A_TABLE)


def lacks_header(sheet: Sheet) -> bool:
    """Whether a table's rows, and its first one too, have a number beside something else."""
    rows = [sheet.header, *list(sheet.cells.values())[:50]]
    filled = ([cell for cell in row if cell] for row in rows)
    return all(len(cells) > 1 and any(map(_NUMBER.fullmatch, cells[:4])) for cells in filled)
