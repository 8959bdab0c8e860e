"""Times and frame numbers in a table's cells."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from fractions import Fraction
from functools import cached_property

from spirit.data.labels.tables import Sheet
from spirit.data.records import MAX_SECONDS
from spirit.errors import some
from spirit.importers.spreadsheets.notes import possible_units
from spirit.importers.spreadsheets.units import SECONDS, Unit, unit_named, unit_of, unknown_unit
from spirit.importers.spreadsheets.workbook import NO_SECONDS
from spirit.importers.videos import Videos

_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,12})(?:([.,])(\d{1,20}))?", re.ASCII)
TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{1,3})", re.ASCII)
_FRAME = re.compile(r"(\d{1,12})(?:[.,]0{1,2})?", re.ASCII)
# 1,500 and 1.500 are one and a half in some countries, and fifteen hundred in others.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# As NumPy saves numbers.
_EXPONENT = re.compile(r"\d(\.\d{1,20})?[eE][-+]?[01]?\d", re.ASCII)
_WITH_UNIT = re.compile(r"([\d.,:]+) ?([a-zµμ]+)", re.IGNORECASE)
_TIME_COLUMNS = ("start", "end", "time")
AS_FRAMES = "if these are frame numbers, name the columns start_frame and end_frame"


class Times:
    """Reads the cells of a sheet's columns of time."""

    def __init__(self, sheet: Sheet, videos: Videos) -> None:
        self.sheet = sheet
        self.videos = videos

    def frame(self, row: int, column: str) -> int:
        place = self.sheet.places[column]
        text = self.sheet.cells[row][place]
        if column == "duration" and unit_of(self.sheet.header[place]) != "frames":
            raise self.sheet.fault(
                row,
                "starts at a frame, and has a duration. If that counts frames, name its column "
                "`duration (frames)`; otherwise give the row an end_frame",
            )
        if _EXPONENT.fullmatch(text) and Fraction(text).denominator == 1:
            text = str(Fraction(text))
        if not (match := _FRAME.fullmatch(text)):
            raise self.sheet.fault(row, f"has {column} {text!r:.40}, which is no frame number")
        return int(match[1])

    def seconds(self, row: int, column: str, video: str, offset: Fraction | int = 0) -> Fraction:
        """Read a time in the unit that the file states, or else as seconds, mm:ss or h:mm:ss."""
        text = self.sheet.cells[row][self.sheet.places[column]]
        try:
            units = self._units(row, column)
            if offset < 0 and text.startswith("-"):
                time = -self._only_reading(text[1:], units, video)
            else:
                time = self._only_reading(text, units, video)
        except ValueError as error:
            raise self.sheet.fault(row, f"has {column} {text!r:.40}{error}") from None
        if offset:
            time -= offset
        if time > MAX_SECONDS:
            cause = f"has {column} {text}, past the limit of 100 hours; {AS_FRAMES}"
            raise self.sheet.fault(row, cause)
        return time

    @property
    def unit_is_guessed(self) -> bool:
        """Whether the times could as well be minutes, or hours and minutes."""
        if None not in self._possible_units or "unit" in self.sheet.places:
            return False
        return all(text.count(":") < 2 and not text[-1].isalpha() for text in self._texts)

    def _only_reading(self, text: str, units: list[Unit | None], video: str) -> Fraction:
        """Read a time, which must be the same in each of the units that it could have."""
        readings = {self._seconds(text, unit, video) for unit in units}
        if len(readings) > 1:
            raise ValueError(
                f", whose unit is in doubt, since the file mentions {some(filter(None, units))}. "
                "Write the unit in the header, as in `start (s)` or `start (min)`"
            )
        return readings.pop()

    def _units(self, row: int, column: str) -> list[Unit | None]:
        sheet = self.sheet
        header = sheet.header[sheet.places[column]]
        if unknown := unknown_unit(header):
            raise ValueError(f", in the unknown unit {unknown!r}; write seconds, mm:ss or h:mm:ss")
        if unit := unit_of(header):
            return [unit]
        if "unit" in sheet.places and (unit := unit_named(sheet.cells[row][sheet.places["unit"]])):
            return [unit]
        if column == "duration" and any(self._units_of_durations):
            return self._units_of_durations
        if column == "duration" and not set(self._possible_units) <= {None, "s", "mm:ss"}:
            raise ValueError(", in no stated unit; write it in the header, as in `duration (s)`")
        return self._possible_units

    @cached_property
    def _possible_units(self) -> list[Unit | None]:
        """For a column that states no unit: another column's, or else those in the notes."""
        sheet = self.sheet
        headers = [sheet.header[sheet.places[key]] for key in _TIME_COLUMNS if key in sheet.places]
        units = list(map(unit_of, headers))
        if self._durations_are_differences:
            units += [unit_of(sheet.header[sheet.places["duration"]]), self._units_of_durations[0]]
        unit = next(filter(None, units), None)
        return [unit] if unit else possible_units(sheet)

    @cached_property
    def _units_of_durations(self) -> list[Unit | None]:
        return possible_units(self.sheet, of_durations=True)

    @property
    def _durations_are_differences(self) -> bool:
        """Whether each duration is its end less its start, so that all three have one unit."""
        if not {"start", "end", "duration"} <= self.sheet.places.keys():
            return False
        agreements = []
        for row in self.sheet.rows.values():
            with suppress(ValueError):
                start, end, duration = (
                    float(row[key].replace(",", ".")) for key in ("start", "end", "duration")
                )
                agreements.append(math.isclose(end - start, duration, abs_tol=0.02))
        return bool(agreements) and all(agreements)

    def _seconds(self, text: str, unit: Unit | None, video: str) -> Fraction:
        if match := TIMECODE.fullmatch(text):
            return _timecode(match, self.videos.rate(video))
        if text.endswith(NO_SECONDS):
            if unit not in ("hh:mm", "h", "mm:ss"):
                raise ValueError(
                    ", which Excel holds as hours and minutes. Type it as 0:01:30, or write the "
                    "unit in the header, as in `start (mm:ss)` or `start (hh:mm)`"
                )
            text = text.removesuffix(NO_SECONDS)
        if _EXPONENT.fullmatch(text):
            text = f"{float(text):.6f}"
        if (match := _WITH_UNIT.fullmatch(text)) and unit_named(match[2]):
            text, unit = match[1], unit_named(match[2])
        if unit == "frames":
            raise ValueError(f", in frames; {AS_FRAMES}")
        if not (match := _TIME.fullmatch(text)):
            raise ValueError("; write seconds, mm:ss or h:mm:ss")
        hours, minutes, seconds, mark, decimals = match.groups()
        if (minutes and int(seconds) > 59) or (hours and int(minutes) > 59):
            raise ValueError(", with minutes or seconds above 59")
        if _GROUPED.fullmatch(text) and self._decimal_marks != {mark}:
            raise ValueError(
                f", where {mark!r} could mark decimals or thousands; write it without a thousands "
                "mark, or as h:mm:ss"
            )
        time = Fraction(int(hours or 0) * 3600 + int(minutes or 0) * 60 + int(seconds))
        if decimals:
            time += Fraction(int(decimals), 10 ** len(decimals))
        if not unit and time and not minutes and self._may_stand_for_colon(decimals):
            raise ValueError(
                ", among times with colons, so 1.30 could stand for 1:30. Write it with a colon"
            )
        if not unit or not time:
            return time
        if hours:
            if unit == "mm:ss" and self._has_gained_seconds:
                raise ValueError(
                    ", though its header says mm:ss. A spreadsheet has probably added the last "
                    ":00 to each time; remove it, or write `hh:mm:ss` in the header"
                )
            return time
        if minutes:
            return 60 * time if unit in ("hh:mm", "h") else time
        return time * self._seconds_in(unit, has_decimals=bool(decimals))

    def _seconds_in(self, unit: Unit, has_decimals: bool) -> Fraction:
        """Return how many seconds a number without a colon counts, unless that is in doubt."""
        if unit == "hh:mm" or (unit == "mm:ss" and has_decimals):
            raise ValueError(f", though the file says {unit}; write it with a colon, as in 1:30")
        if unit in ("min", "h") and self._has_dots_for_colons and has_decimals:
            raise ValueError(
                ", where 1.30 could stand for 1:30 or be a decimal. Write times with a colon or, "
                "for decimals, name the unit `decimal minutes`"
            )
        return SECONDS.get(unit, Fraction(1))

    def _may_stand_for_colon(self, decimals: str | None) -> bool:
        return bool(decimals and len(decimals) == 2 and decimals < "6" and self._has_colons)

    @cached_property
    def _has_colons(self) -> bool:
        return any(":" in text for text in self._texts)

    @cached_property
    def _texts(self) -> list[str]:
        sheet = self.sheet
        places = [sheet.places[key] for key in _TIME_COLUMNS if key in sheet.places]
        return [cells[place] for cells in sheet.cells.values() for place in places if cells[place]]

    @cached_property
    def _has_gained_seconds(self) -> bool:
        """Whether each time reads like 01:30:00, as a spreadsheet saves a typed 1:30."""
        with_colons = (text for text in self._texts if ":" in text)
        return all(text.count(":") == 2 and text.endswith(":00") for text in with_colons)

    @cached_property
    def _has_dots_for_colons(self) -> bool:
        """Whether the decimals could all be seconds, as in 1.30 and 2.45."""
        decimals = [match[5] for match in map(_TIME.fullmatch, self._texts) if match and match[5]]
        could_be_seconds = all(len(digits) <= 2 and digits < "6" for digits in decimals)
        is_no_quarter = (len(d) == 2 and d not in ("00", "25", "50") for d in decimals)
        return could_be_seconds and any(is_no_quarter)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Return the marks that the file's clear cases use, or else the delimiter's usual one."""
        clear = (_TIME.fullmatch(text) for text in self._texts if not _GROUPED.fullmatch(text))
        usual = "," if self.sheet.delimiter == ";" else "."
        return {match[4] for match in clear if match and match[4]} or {usual}


def _timecode(match: re.Match[str], rate: Fraction | None) -> Fraction:
    """Read SMPTE's hh:mm:ss:ff, which counts frames, or its drop-frame form hh:mm:ss;ff."""
    if rate is None:
        raise ValueError(", a timecode, which needs the video file or data.format_options.fps")
    minutes = int(match[1]) * 60 + int(match[2])
    nominal = round(rate)
    if int(match[5]) >= nominal:
        raise ValueError(f", a timecode whose frames must be below the video's rate of {nominal}")
    frames = (minutes * 60 + int(match[3])) * nominal + int(match[5])
    if match[4] == ";" and nominal in (30, 60) and rate != nominal:
        # Each minute but every tenth skips 2 numbers, or 4 at 59.94 fps.
        frames -= nominal // 15 * (minutes - minutes // 10)
    return frames / rate
