"""Which columns, tiers or tracks of a label file hold which labels."""

from __future__ import annotations

from collections.abc import Mapping

from spirit.datasets.annotations.rows import LabelTable
from spirit.datasets.records import Dataset
from spirit.datasets.spreadsheet import header_key
from spirit.errors import InputError, some, suggestion

PARTS = ("instrument", "verb", "target")
LABELS = {
    "phase": ("phases", "phasename", "phaselabel", "surgicalphase"),
    "instrument": ("tool", "instruments", "tools"),
    "verb": ("verbs",),
    "target": ("targets",),
}
# One of these holds the phases of a table that has no other labels.
LIKE_PHASES = ("step", "steps", "label", "labels", "class", "stage", "activity", "annotation")


def choose_columns(dataset: Dataset, table: LabelTable, named: Mapping[str, str]) -> dict[str, str]:
    """Return the column for each kind of label that a table has. `named` is `data.columns`."""
    chosen = {}
    for kind in LABELS:
        if kind in named and (column := _only(table, kind, [named[kind]])):
            chosen[kind] = column
    for kind, others in LABELS.items():
        column = None if kind in named else _only(table, kind, [kind, *others])
        if column and column not in chosen.values():
            chosen[kind] = column
    if not chosen and "phase" not in named:
        only = table.columns[0] if len(table.columns) == 1 and table.noun != "column" else None
        if column := only or _only(table, "phase", list(LIKE_PHASES)) or table.default:
            chosen["phase"] = column
    if not chosen:
        raise InputError(_no_labels(table, named))
    if 0 < len(chosen.keys() & set(PARTS)) < len(PARTS):
        lacking = " or ".join(part for part in PARTS if part not in chosen)
        raise InputError(
            f"{table.path}: has no {table.noun} for a triplet's {lacking}; it has "
            f"{some(table.columns, 20)}. Name them in data.columns"
        )
    filled = {column for row in table.rows for column, label in row.labels.items() if label}
    unread = filled - {*chosen.values(), table.default}
    if unread:
        names = [column for column in table.columns if column in unread]
        dataset.warn(
            f"{table.path}: these {table.noun}s are not read: {some(names, 20)}. To learn one as "
            "the phases, name it in data.columns.phase"
        )
    return chosen


def matching(table: LabelTable, name: str) -> list[str]:
    """Return the columns of this name. Either part of `track.attribute` names it too."""
    key = header_key(name)
    whole = [column for column in table.columns if header_key(column) == key]
    if whole or table.noun == "column":
        return whole
    return [column for column in table.columns if key in map(header_key, column.rsplit(".", 1))]


def _only(table: LabelTable, kind: str, names: list[str]) -> str | None:
    """Return the column that has the first of these names to be found."""
    for name in names:
        found = matching(table, name)
        if len(found) > 1:
            raise InputError(
                f"{table.path}: has two {table.noun}s for {kind}: {some(found)}. Keep one, or name "
                f"it in data.columns.{kind}"
            )
        if found:
            return found[0]
    return None


def _no_labels(table: LabelTable, named: Mapping[str, str]) -> str:
    found = some(table.columns, 20) or "none"
    if "phase" in named:
        hint = suggestion(named["phase"], table.columns)
        return f"{table.path}: has no {table.noun} {named['phase']!r}; it has {found}{hint}"
    return (
        f"{table.path}: needs a {table.noun} named phase, or instrument, verb and target. Beside "
        f"the times it has {found}. Name yours with --set data.columns.phase=NAME"
    )
