"""Who made each row of a table, and how a review revises the labels that were there."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from spirit.data.spreadsheet import Sheet, header_key
from spirit.data.stretches import Stretch, without
from spirit.importers.rows import Maker
from spirit.importers.spans import Span, by_class, covered, outside

# The cells of a review's `source`. `label` is a row of the labels that the video had before.
_SOURCES: dict[str, Maker] = {
    "model": "model",
    "label": "person",
    "confirmed": "reviewer",
    "corrected": "reviewer",
}
_MODELS = ("model", "ai", "ml", "auto", "automatic", "predicted", "prediction", "predictions")
_PEOPLE: dict[str, Maker] = dict.fromkeys(
    ("person", "human", "manual", "expert", "label", "confirmed", "corrected"), "person"
)
_COLUMNS = ("video", "start", "end", "source")
_NOTES = ("duration", "score", "reviewer", "comment")
_SCORES = ("score", "confidence", "probability")
_SCORE = re.compile(r"0([.,]\d+)?|1([.,]0+)?|\d([.,]\d+)?e-\d+")


def review_places(sheet: Sheet) -> dict[str, int]:
    """Return where a review has the columns that are no labels, or nothing for another table.

    A file of `spirit predict --segments` is a review in which nothing has been checked.
    """
    keys = [header_key(cell) for cell in sheet.header]
    places = {key: keys.index(key) for key in (*_COLUMNS, *_NOTES) if key in keys}
    if keys[:4] == ["video", "start", "end", "duration"] and keys[-1] == "score":
        return places if _holds_scores(sheet, places["score"]) else {}
    if not all(keys.count(column) == 1 for column in _COLUMNS):
        return {}
    sources = {cells[places["source"]].lower() for cells in sheet.cells.values()} - {""}
    return places if sources and sources <= _SOURCES.keys() else {}


def is_model(name: str) -> bool:
    return name.lower() in _MODELS


def makers(sheet: Sheet, is_review: bool) -> Callable[[int], Maker]:
    """Return what tells who made a row, from its number. One added to a review is a correction."""
    keys = [header_key(cell) for cell in sheet.header]
    scores = [k for k, key in enumerate(keys) if key in _SCORES and _holds_scores(sheet, k)]
    source = keys.index("source") if "source" in keys else None
    annotator = sheet.places.get("annotator")
    known: dict[str, Maker] = dict.fromkeys(_MODELS, "model")
    known |= _SOURCES if is_review else _PEOPLE

    def cell(row: int, place: int | None) -> str:
        return "" if place is None else sheet.cells[row][place].lower()

    # A `source` may also be a hospital or a recorder.
    names_makers = any(cell(row, source) in known for row in sheet.cells)

    def maker(row: int) -> Maker:
        said, is_scored = cell(row, source), any(cell(row, place) for place in scores)
        if is_model(cell(row, annotator)) or (is_review and source is None and is_scored):
            return "model"
        if said in known:
            return known[said]
        if is_scored or (names_makers and not is_review):
            cause = "has a score, as a model's predictions do" if is_scored else f"is by {said!r}"
            raise sheet.fault(row, f"{cause}; write `model` or `person` in a column `source`")
        return "reviewer" if is_review else "person"

    return maker


def _holds_scores(sheet: Sheet, place: int) -> bool:
    filled = [cells[place] for cells in sheet.cells.values() if cells[place]]
    return bool(filled) and all(map(_SCORE.fullmatch, filled))


def checked(review: Sequence[Span]) -> list[Stretch]:
    return covered(span for span in review if span.maker == "reviewer")


def revised(labels: list[Span], reviews: Sequence[list[Span]], is_exclusive: bool) -> list[Span]:
    """Change `labels` where a person checked a review, and nowhere else.

    A model's spans remain wherever no person has said what the video shows.
    """
    predicted = [span for own in (labels, *reviews) for span in own if span.maker == "model"]
    spans = _complete(labels, is_exclusive)
    if not spans:
        # Each review holds a copy of the labels that it started from, if there were any.
        for review in reviews:
            copied = [span for span in review if span.maker != "reviewer"]
            spans += outside(_complete(copied, is_exclusive), covered(spans))
    for review in reviews:
        new = [span for span in review if span.maker == "reviewer"]
        if is_exclusive:
            spans = outside(spans, covered(new)) + [span for span in new if span.label]
        else:
            spans = _with_classes_checked(spans, review)
    return spans + outside(predicted, _checked_or_labelled(spans, reviews, is_exclusive))


def _checked_or_labelled(
    spans: list[Span], reviews: Sequence[list[Span]], is_exclusive: bool
) -> list[Stretch]:
    cleared = [s for review in reviews for s in review if is_exclusive and s.maker == "reviewer"]
    return covered([*spans, *cleared])


def _complete(spans: Sequence[Span], is_exclusive: bool) -> list[Span]:
    """Return a person's spans. Where a model's class is unchecked, the set of them is unknown."""
    by_people = [span for span in spans if span.maker != "model"]
    unchecked = covered(span for span in spans if span.maker == "model" and span.label)
    return by_people if is_exclusive else outside(by_people, unchecked)


def _with_classes_checked(spans: list[Span], review: list[Span]) -> list[Span]:
    """Revise classes that may overlap. A row with a label adds it, and one without takes some away.

    Such a row does not name its class: that is any which the review no longer lists there.
    """
    new = [span for span in review if span.maker == "reviewer"]
    cleared, listed = covered(span for span in new if not span.label), by_class(review)
    kept = [span._replace(label=()) for span in spans]
    for key, own in by_class(spans).items():
        kept += outside(own, without(cleared, covered(listed.get(key, ()))))
    unchecked = covered(span for span in review if span.maker == "model" and span.label)
    return kept + outside(new, without(unchecked, covered(spans)))
