"""The dates of recordings, as people write them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime

from dateutil import parser

from spirit.errors import InputError

_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_CURE = "write dates as 2024-03-31"


def read_dates(written: Mapping[str, str]) -> dict[str, datetime]:
    """Read each video's date. Those such as 4/3/2024 take the one order that fits them all."""
    readings = []
    for day_first in (True, False):
        readings.append({id: _date(text, day_first) for id, text in written.items()})
    complete = [
        {id: date for id, date in dates.items() if date}
        for dates in readings
        if all(dates.values())
    ]
    if not complete:
        closest = max(readings, key=lambda dates: sum(map(bool, dates.values())))
        id = next(id for id, date in closest.items() if not date)
        raise InputError(f"{id} has the date {written[id]!r:.40}; {_CURE}")
    if complete[0] != complete[-1]:
        raise InputError(f"the videos' dates could be day or month first; {_CURE}")
    return complete[0]


def _date(text: str, day_first: bool) -> datetime | None:
    if match := _YEAR_LAST.match(text):
        first, mark, second, year = match.groups()
        if mark == "-" and len(year) == 2:
            return None  # 24-03-04 could start with its year.
        # Dates with dots are written day first everywhere.
        day, month = (first, second) if day_first or mark == "." else (second, first)
        if int(month) > 12:
            return None
        text = f"{month}/{day}/{year}{text[match.end() :]}"
    elif not re.search(r"\d{4}|[a-z]{3}", text, re.IGNORECASE):
        return None
    try:
        # What a date leaves out would be taken from the default, so try two.
        one, other = (
            parser.parse(text[:100], default=default, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, OverflowError):
        return None
    return one if one == other else None
