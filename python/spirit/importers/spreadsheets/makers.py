"""Who made each row of a table: a person, a reviewer or a model."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import Sheet, header_key
from spirit.data.labels.tracks import Maker, Stamp
from spirit.data.readers.phase_file import PREDICTED
from spirit.importers.label_file import decimal

# The cells of a review's `source`. `label` is a row of the labels that the video had before,
# and `disputed` is a class on which raters differ, until somebody settles that.
_REVIEW_SOURCES: dict[str, Maker] = {
    "model": "model",
    "disputed": "model",
    "label": "person",
    "confirmed": "reviewer",
    "corrected": "reviewer",
}
_MODELS = ("model", "auto", "automatic", "predicted", "prediction", "predictions")
_PEOPLE = ("person", "human", "manual", "expert", "label", "confirmed", "corrected")
# These are also people's initials.
_MAYBE_MODELS = ("ai", "ml")
_REVIEW_COLUMNS = ("video", "start", "end", "source")
_REVIEW_NOTES = ("duration", "score", "reviewer", "comment", *Stamp._fields)
_SCORES = ("score", "confidence", "probability")
_SCORE = re.compile(r"0([.,]\d+)?|1([.,]0+)?|\d([.,]\d+)?e-\d+")


def review_places(sheet: Sheet) -> dict[str, int]:
    """Return where a review has the columns that are no labels, or nothing for another table.

    A file of `spirit predict --segments` is a review in which nothing has been checked.
    """
    keys = [header_key(cell) for cell in sheet.header]
    places = {key: keys.index(key) for key in (*_REVIEW_COLUMNS, *_REVIEW_NOTES) if key in keys}
    if keys[:4] == ["video", "start", "end", "duration"] and keys[-1] == "score":
        return places if _holds_scores(sheet, places["score"]) else {}
    if not all(keys.count(column) == 1 for column in _REVIEW_COLUMNS):
        return {}
    sources = {cells[places["source"]].lower() for cells in sheet.cells.values()} - {""}
    return places if sources and sources <= _REVIEW_SOURCES.keys() else {}


def reviewers(sheet: Sheet, videos: Mapping[int, str]) -> dict[int, str]:
    """Return the name that was typed in the review page for each row, given the row's video.

    Earlier releases wrote it only on the rows that were checked.
    """
    place = sheet.places.get("reviewer")
    if place is None:
        return dict.fromkeys(videos, "")
    typed = {row: sheet.cells[row][place] for row in videos}
    latest = {videos[row]: name for row, name in reversed(typed.items()) if name}
    names = {}
    for row, video in videos.items():
        names[row] = latest[video] = typed[row] or latest.get(video, "")
    return names


def stamp_of(sheet: Sheet, row: int, so_far: Stamp | None) -> Stamp:
    """Add what a review's row records to what the video's other rows do."""
    stamp = so_far or Stamp()
    cells = {key: sheet.cells[row][k] for key, k in sheet.places.items() if key in Stamp._fields}
    for key, cell in cells.items():
        if not cell or getattr(stamp, key):
            continue
        try:
            stamp = stamp._replace(**{key: _stamp_value(key, cell)})
        except (ValueError, TypeError, RecursionError):
            raise sheet.fault(
                row, f"has {cell!r:.60} as `{key}`, which the page did not write; empty that column"
            ) from None
    return stamp


def _stamp_value(key: str, cell: str) -> Any:
    if key in ("edited", "saved"):
        return datetime.fromisoformat(cell.replace("Z", "+00:00")).timestamp()
    if key == "classes":
        return tuple(map(name_key, json.loads(cell)))
    if key == "footage":
        return float(decimal(cell.replace(",", ".")))
    return cell


def is_model(annotator: str) -> bool:
    """Whether an annotator's name says that it is a model. Initials never do."""
    return any(word in _MODELS for word in re.split(r"[ _-]", annotator.lower()))


def makers(sheet: Sheet, is_review: bool) -> Callable[[int], Maker]:
    """Return what tells who made a row, from its number. One added to a review is a correction."""
    keys = [header_key(cell) for cell in sheet.header]
    scores = [k for k, key in enumerate(keys) if key in _SCORES and _holds_scores(sheet, k)]
    source = keys.index("source") if "source" in keys else None
    annotator = sheet.places.get("annotator")

    def cell(row: int, place: int | None) -> str:
        return "" if place is None else sheet.cells[row][place].lower()

    known: dict[str, Maker] = dict.fromkeys(_MODELS, "model")
    known |= _REVIEW_SOURCES if is_review else dict.fromkeys(_PEOPLE, "person")
    sources = {cell(row, source) for row in sheet.cells}
    if sources & {*_PEOPLE}:
        # Beside "human", "AI" is nobody's initials.
        known |= dict.fromkeys(_MAYBE_MODELS, "model")
    # A `source` may also be a hospital or a recorder.
    filled = sources - {""}
    may_be_models = bool(filled) and filled <= {*_MAYBE_MODELS}
    names_makers = not is_review and (bool(sources & known.keys()) or may_be_models)

    def maker(row: int) -> Maker:
        said, is_scored = cell(row, source), any(cell(row, place) for place in scores)
        is_segment = is_review and source is None and is_scored
        if PREDICTED in sheet.header or is_segment or is_model(cell(row, annotator)):
            return "model"
        if said in known:
            return known[said]
        if is_scored or names_makers:
            cause = "has a score, as a model's predictions do" if is_scored else f"is by {said!r}"
            raise sheet.fault(row, f"{cause}; write `model` or `person` in a column `source`")
        return "reviewer" if is_review else "person"

    return maker


def _holds_scores(sheet: Sheet, place: int) -> bool:
    filled = [cells[place] for cells in sheet.cells.values() if cells[place]]
    return bool(filled) and all(map(_SCORE.fullmatch, filled))
