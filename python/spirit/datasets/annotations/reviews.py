"""The tables that the page of `spirit review` saves, whose rows say where they come from."""

from __future__ import annotations

from spirit.datasets.spreadsheet import Sheet, header_key

MODEL = "model"
BY_REVIEWER = frozenset({"confirmed", "corrected"})
# `label` is a row of the labels that the video had before.
_SOURCES = frozenset({MODEL, "label", *BY_REVIEWER})
_COLUMNS = ("video", "start", "end", "source")


def review_places(sheet: Sheet) -> dict[str, int]:
    """Return where a review has the columns that are no labels, or nothing for another table."""
    keys = [header_key(cell) for cell in sheet.header]
    if not all(keys.count(column) == 1 for column in _COLUMNS):
        return {}
    places = {column: keys.index(column) for column in (*_COLUMNS, "score") if column in keys}
    sources = {cells[places["source"]].lower() for cells in sheet.cells.values()} - {""}
    return places if sources and sources <= _SOURCES else {}


def source_of(sheet: Sheet, cells: list[str]) -> str:
    """Return a row's source, if it is a review's. One that was added by hand is a correction."""
    if "source" not in sheet.places:
        return ""
    return cells[sheet.places["source"]].lower() or "corrected"
