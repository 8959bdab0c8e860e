"""What the text around a table says of its times: a title, a footer, or another sheet."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fractions import Fraction

from spirit.data.labels.tables import Sheet
from spirit.importers.spreadsheets.units import Unit, unit_named

_LONGEST_NOTE = 500
# With a number, as in "lasts 45 min" or "Length (min): 45", a unit is not that of the table. In
# "1 unit = 1 minute" it may be.
_QUANTITY = re.compile(
    r"(?<![\w.])(?!(?<== )1 )\d+([.,]\d+)? ?[a-z]+|[a-z:]*[a-z][)\]]?[:= ]+\d[\d.,:]*$"
)
_WORD = re.compile(r"(?<![\w-])[a-z]{2,}(?::[a-z]{2,})*(?![\w-])|\b[hm]:[ms]{2}(?::ss)?\b")
# As a title, "Phases (hh:mm)" and "Phases, in minutes" state a unit.
_STATEMENT_IN_TITLE = re.compile(r"(?:\bin |\bunits?:? |[(\[])([a-z:]{2,})(?:$|[.,;)\]])")
# "Times are in minutes from the start", "Time format: hh:mm" and "Unit: min" do so anywhere.
_STATEMENT = re.compile(
    r"(?:^|\ball |\bthe |: )(?:time(?:s|stamps| format| units?)|timings|units?|start|end)"
    r"(?: are| is)?(?: given)?(?: in | ?[:=] ?)([a-z:]{2,})"
)
# These are more often a name, a title or a part of "frame rate" than a unit.
_OTHER_MEANINGS = ("min", "ms", "frame", "frames", "std", "hr", "hm")
# A clause with these words is about a length of time, and not about the starts and ends.
_DURATION = re.compile(r"\bdurations?\b")
_OTHER_LENGTH = re.compile(r"\b(length|time to|operat(ive|ing) times?)\b")
_BETWEEN_CLAUSES = re.compile(r"[;,] (?!in )|\. ")
_RATE_NUMBER = r"(\d{1,3}(?:[.,]\d{1,6})?)"
_RATE_NAME = r"(?:fps|frames? ?(?:per|a|/) ?s(?:ec(?:ond)?)?|frame[ _-]?rate|hz)\b"
# The number comes first, as in "25 fps", or last, as in "Frame rate (Hz): 25".
_RATES = (
    re.compile(rf"(?<![\w.,]){_RATE_NUMBER} ?{_RATE_NAME}"),
    re.compile(rf"\b{_RATE_NAME}\)?(?: is| of| was)?[ :=]*{_RATE_NUMBER}(?!\d)"),
)


def possible_units(sheet: Sheet, of_durations: bool = False) -> list[Unit | None]:
    """Return the units that its notes name. None stands for plain seconds, if none is stated.

    Args:
        of_durations: Read what the notes say of durations, and not of starts and ends.
    """

    def words(pattern: re.Pattern[str], notes: Iterable[str]) -> list[str]:
        clauses = (clause for note in notes for clause in _BETWEEN_CLAUSES.split(note))
        return [
            word
            for clause in clauses
            if bool(_DURATION.search(clause)) == of_durations and not _OTHER_LENGTH.search(clause)
            for word in pattern.findall(_QUANTITY.sub("", clause))
        ]

    notes = _notes(sheet) + _plain(sheet.notes)
    stated = words(_STATEMENT_IN_TITLE, _titles(sheet))
    stated += words(_STATEMENT, notes)
    mentioned = [word for word in words(_WORD, notes) if word not in _OTHER_MEANINGS]
    is_stated = any(map(unit_named, stated))
    if not is_stated:
        # What another table states may hold for that table alone.
        mentioned += words(_STATEMENT, _plain(sheet.other_tables))
    if not (of_durations or is_stated or "duration" in sheet.places):
        # With no column of durations, a title such as "Phase durations (min)" may mean the times.
        titles = (_QUANTITY.sub("", title) for title in _titles(sheet))
        mentioned += [word for title in titles for word in _STATEMENT_IN_TITLE.findall(title)]
    units: list[Unit | None] = [*dict.fromkeys(filter(None, map(unit_named, stated + mentioned)))]
    return units if is_stated else [None, *units]


def noted_rates(sheet: Sheet) -> list[Fraction]:
    """Return the frame rates that its notes name, as in "Annotated at 25 fps"."""

    def rates(notes: Iterable[str]) -> list[Fraction]:
        texts = (text for note in notes for pattern in _RATES for text in pattern.findall(note))
        return list(filter(None, (Fraction(text.replace(",", ".")) for text in texts)))

    return rates(_notes(sheet)) or rates(_plain([*sheet.notes, *sheet.other_tables]))


def _plain(notes: Iterable[str]) -> list[str]:
    return [note[:_LONGEST_NOTE].lower() for note in notes]


def _titles(sheet: Sheet) -> list[str]:
    return _plain(" ".join(filter(None, row)) for row in sheet.above)


def _notes(sheet: Sheet) -> list[str]:
    """Return the text that is no part of the table's rows, in lower case."""
    rows = sheet.cells.values()
    beside_header = [
        text
        for k, text in enumerate(sheet.header)
        if " " in text and k not in sheet.places.values() and not any(row[k] for row in rows)
    ]
    return _titles(sheet) + _plain([*beside_header, *sheet.remarks])
