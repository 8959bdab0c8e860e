"""Which columns, tiers or tracks of a label file hold which labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from spirit.data.records import Dataset
from spirit.data.spreadsheet import header_key
from spirit.errors import InputError, some, suggestion
from spirit.importers.rows import LabelTable

PARTS = ("instrument", "verb", "target")
LABELS = {
    "phase": ("phases", "phasename", "phaselabel", "surgicalphase", "phaseid"),
    "instrument": ("tool", "instruments", "tools"),
    "verb": ("verbs",),
    "target": ("targets",),
    "event": ("events",),
    "triplet": ("triplets",),
}
_STEPS = ["step", "steps", "stepname", "stepid"]
# One of these holds the phases of a table that has no other labels.
LIKE_PHASES = ("step", "steps", "label", "labels", "class", "stage", "activity", "annotation")
# In a review, any other header is the name of its track.
_ANY_LABELS = ("label", "labels", "class", "annotation")
# The cells of a column that is itself an event.
PRESENT = ("1", "1.0", "true", "yes", "x")
_ABSENT = ("0", "0.0", "false", "no", "")

# `data.columns`: the headers that the user gives for a key. Only `event` may have several.
Named = Mapping[str, Sequence[str]]


def choose_columns(dataset: Dataset, table: LabelTable, named: Named) -> dict[str, list[str]]:
    """Return the columns of each track that a table has. `named` holds those of labels alone."""
    if table.names_tracks:
        return _own_tracks(table, named)
    found = {}
    for key in named:
        if columns := [column for name in named[key] if (column := _only(table, key, [name]))]:
            found[key] = columns
    for key, others in LABELS.items():
        column = None if key in named else _only(table, key, [key, *others])
        if column and not any(column in columns for columns in found.values()):
            found[key] = [column]
    first = next(iter(table.columns), "")
    if table.is_review and not found and first.lower() not in ("", *_ANY_LABELS):
        return {first.lower(): [first]}
    by_content = {} if found else _by_content(table, named)
    found = found or by_content
    for key in found.keys() & {"phase", "event"} if not table.is_review else ():
        dataset.settled[f"columns.{key}"].add(tuple(by_content.get(key, ())) or None)
    chosen = _by_track(table, found)
    if not chosen:
        raise InputError(_no_labels(table, named))
    read = {column for columns in chosen.values() for column in columns}
    if "step" not in chosen and (step := _only(table, "step", _STEPS)) and step not in read:
        chosen["step"] = [step]
        read.add(step)
    if unread := [c for c in _filled(table) if c not in read and c != table.default]:
        dataset.warn(
            f"{table.path}: these are not read: {some(unread, 20)}. To learn one, "
            "name it in data.columns.phase or data.columns.event"
        )
    return chosen


def _own_tracks(table: LabelTable, named: Named) -> dict[str, list[str]]:
    """Each column is a track, unless the user wants it as the phases or the events."""
    tracks = {column: [column] for column in table.columns}
    for key in named.keys() & {"phase", "event"}:
        if columns := [column for name in named[key] for column in _matching(table, name)]:
            tracks = {name: own for name, own in tracks.items() if name not in columns}
            tracks[key] = columns
    return tracks


def holds_flags(table: LabelTable, column: str) -> bool:
    """Whether a column says yes or no, as one for each tool does."""
    return all(row.labels.get(column, "").lower() in PRESENT + _ABSENT for row in table.rows)


def _by_content(table: LabelTable, named: Named) -> dict[str, list[str]]:
    """Find the labels of a table whose columns are not named for them."""
    filled = _filled(table)
    likely = None if "phase" in named else _only(table, "phase", list(LIKE_PHASES)) or table.default
    if likely:
        return {"phase": [likely]}
    if filled and "event" not in named and all(holds_flags(table, column) for column in filled):
        return {"event": filled}
    if len(filled) == 1 and table.noun != "column" and not named:
        return {"phase": filled}
    return {}


def _filled(table: LabelTable) -> list[str]:
    filled = {column for row in table.rows for column, label in row.labels.items() if label}
    return [column for column in table.columns if column in filled]


def _by_track(table: LabelTable, found: dict[str, list[str]]) -> dict[str, list[str]]:
    chosen = {key: columns for key, columns in found.items() if key not in PARTS}
    parts = [part for part in PARTS if part in found]
    if len(parts) == len(PARTS):
        chosen["triplet"] = [found[part][0] for part in PARTS]
    elif parts == ["instrument"]:
        # Instruments alone say which are in view.
        chosen["event"] = chosen.get("event", []) + found["instrument"]
    elif parts and "triplet" not in chosen:
        lacking = " or ".join(part for part in PARTS if part not in parts)
        raise InputError(
            f"{table.path}: has no {table.noun} for a triplet's {lacking}; it has "
            f"{some(table.columns, 20)}. Name them in data.columns"
        )
    return chosen


def _matching(table: LabelTable, name: str) -> list[str]:
    """Return the columns of this name. Either part of `track.attribute` names it too."""
    key = header_key(name)
    whole = [column for column in table.columns if header_key(column) == key]
    if whole or table.noun in ("column", "category"):
        return whole
    return [column for column in table.columns if key in map(header_key, column.rsplit(".", 1))]


def _only(table: LabelTable, key: str, names: list[str]) -> str | None:
    """Return the column that has the first of these names to be found."""
    for name in names:
        found = _matching(table, name)
        if len(found) > 1:
            raise InputError(
                f"{table.path}: has more than one {table.noun} for {key}: {some(found)}. "
                f"Keep one, or name it in data.columns.{key}"
            )
        if found:
            return found[0]
    return None


def _no_labels(table: LabelTable, named: Named) -> str:
    found = some(table.columns, 20) or "none"
    if wanted := [name for names in named.values() for name in names]:
        hint = suggestion(wanted[0], table.columns)
        return f"{table.path}: has no {table.noun} {wanted[0]!r}; it has {found}{hint}"
    return (
        f"{table.path}: needs a {table.noun} named phase or event, or instrument, verb and target. "
        f"Beside the times it has {found}. Name yours with --set data.columns.phase=NAME"
    )
