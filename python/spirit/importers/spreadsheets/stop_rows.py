"""Tables with a row for each start and each stop, and a column that says which a row is."""

from __future__ import annotations

import re
from collections.abc import Mapping

from spirit.data.labels.tables import Sheet, header_key
from spirit.errors import InputError
from spirit.importers.answers import setting
from spirit.importers.label_file import Edge, LabelFile
from spirit.importers.marks import START_WORDS, STOP_WORDS
from spirit.importers.spreadsheets.headers import LABEL_KEYS
from spirit.importers.videos import Videos

_EDGES: dict[str, Edge] = {"point": "point"}
_EDGES |= dict.fromkeys(START_WORDS, "start")
_EDGES |= dict.fromkeys(STOP_WORDS, "stop")
# These may also be labels, so they count only under a header such as `status`.
_SWITCHES: dict[str, Edge] = dict.fromkeys(("on", "in", "enter", "appear", "appears"), "start")
_SWITCHES |= dict.fromkeys(("off", "out", "exit", "leave", "disappear", "disappears"), "stop")
_SWITCH_HEADER = re.compile(r".*(type|status|state|action|event|edge|change|onoff|inout)")
# What may stand beside such a word. The Observer XT writes "State start" and "State stop".
_PADDING = re.compile(r"^(state|event|phase|step)[\W_]*|[\W_]*(event|of phase)$")


def read_edges(sheet: Sheet, file: LabelFile, places: Mapping[str, int]) -> str | None:
    """Find a column that says whether a row starts or stops a label, and return its name."""
    filled = [name for name, k in places.items() if any(c[k] for c in sheet.cells.values())]
    if len(filled) < 2:
        return None
    for name in filled:
        texts = {row: cells[places[name]] for row, cells in sheet.cells.items()}
        meanings = {text: _edge(name, text) for text in set(texts.values())}
        stops = [row for row, text in texts.items() if meanings[text] == "stop"]
        others = [row for row, text in texts.items() if meanings[text] is None]
        unmarked = [row for row, text in texts.items() if not text]
        if header_key(name) in ("phase", "step") or len(stops) <= len(others) + len(unmarked) / 2:
            continue
        if file.needs_labels and not _have_no_duration(sheet, stops):
            continue
        for row, text in texts.items():
            edge = meanings[text]
            if edge is None:
                raise sheet.fault(row, f"has {name} {text!r:.40}; write start or stop")
            file.edges[sheet.where(row)] = edge
        return name
    return None


def _edge(header: str, text: str) -> Edge | None:
    """Read one cell. Some people mark only the stops."""
    word = _PADDING.sub("", text.lower()) if text else "start"
    if _SWITCH_HEADER.fullmatch(header_key(header)) and word in _SWITCHES:
        return _SWITCHES[word]
    return _EDGES.get(word)


def _have_no_duration(sheet: Sheet, rows: list[int]) -> bool:
    """Whether these rows only repeat the ends, in a table with durations."""
    if "duration" not in sheet.places:
        return False
    return not any(sheet.cells[row][sheet.places["duration"]].strip("0.,:") for row in rows)


def named_keys(videos: Videos) -> set[str]:
    """Return the headers that the user has named in `data.columns`."""
    named = [[n] if isinstance(n, str) else n for n in videos.answers.columns.values()]
    return {header_key(name) for names in named for name in names}


def require_no_stops(sheet: Sheet, places: Mapping[str, int], videos: Videos) -> None:
    """Ask about a table of starts with an unread column that could mark some rows as stops."""
    read = LABEL_KEYS | named_keys(videos)
    columns = {name: [cells[k] for cells in sheet.cells.values()] for name, k in places.items()}
    labels = [cells for name, cells in columns.items() if header_key(name) in read]
    # In any language, a start and its stop are two rows of one label.
    comes_in_pairs = any(any(cells) and cells[::2] == cells[1::2] for cells in labels)
    for name, cells in columns.items():
        even, odd = set(cells[::2]), set(cells[1::2])
        alternates = len(even) == 1 and len(odd) == 1 and even != odd
        says_stop = any(_EDGES.get(cell.lower()) == "stop" for cell in cells)
        if header_key(name) not in read and (says_stop or (comes_in_pairs and alternates)):
            raise InputError(
                f"{sheet.path}: its column {name!r} may say that some rows stop a label. If so, "
                "write only `start` or `stop` in each of its cells. If every row starts a label "
                f"that lasts until the next, give {setting('marks', 'starts')}"
            )
