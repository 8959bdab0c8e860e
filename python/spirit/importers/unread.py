"""Files that look like labels or recordings, in no form that is read, and what to do with each."""

from __future__ import annotations

import re
from pathlib import Path

from spirit.data.spreadsheet import Sheet

_AS_A_TABLE = "write them as a table with the header video,start,end,phase"
# These hold labels, as a rule, so the reading stops.
_LABELS = dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as .xlsx") | {
    ".textgrid": _AS_A_TABLE,
    ".jsonl": _AS_A_TABLE,
}
# These often lie beside their own export, or hold something else.
_MAYBE_LABELS = {
    ".boris": "export its aggregated events from BORIS",
    **dict.fromkeys((".srt", ".vtt", ".ass", ".mat", ".npy", ".npz", ".pkl"), _AS_A_TABLE),
    **dict.fromkeys((".pickle", ".parquet", ".h5", ".yaml", ".yml", ".docx"), _AS_A_TABLE),
    **dict.fromkeys((".zip", ".7z", ".rar"), "unpack it"),
}
_TIMES = re.compile(rb'(?i)["<\s](start|begin|onset|segments?|frame|timestamp)\w*["=>\s]')
_NAMES = re.compile(rb'(?i)["<\s](label|phase|step|annotation|event|class|categor)\w*["=>\s]')
_NUMBER = re.compile(r"\d[\d.:,]*")


def by_suffix(path: Path) -> tuple[str, bool] | None:
    """Return how to make a file readable, and whether it so likely holds labels that we stop."""
    suffix = path.suffix.lower()
    if cure := _LABELS.get(suffix) or _MAYBE_LABELS.get(suffix):
        return cure, suffix in _LABELS
    return None


def by_content(head: bytes) -> tuple[str, bool] | None:
    """Do the same for JSON or XML that has keys for both times and labels."""
    return (_AS_A_TABLE, True) if _TIMES.search(head) and _NAMES.search(head) else None


def lacks_header(sheet: Sheet) -> bool:
    """Whether a table's rows, and its first one too, have a number beside something else."""
    rows = [sheet.header, *list(sheet.cells.values())[:50]]
    filled = ([cell for cell in row if cell] for row in rows)
    return all(len(cells) > 1 and any(map(_NUMBER.fullmatch, cells[:4])) for cells in filled)
