"""Times and frame numbers in a table's cells."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import cached_property

from spirit.data.records import MAX_SECONDS
from spirit.data.spreadsheet import Sheet, header_key
from spirit.data.workbook import NO_SECONDS
from spirit.importers.videos import Videos

_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,12})(?:([.,])(\d{1,20}))?", re.ASCII)
_TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{1,3})", re.ASCII)
_FRAME = re.compile(r"(\d{1,12})(?:[.,]0{1,2})?", re.ASCII)
# 1,500 and 1.500 are one and a half in some countries, and fifteen hundred in others.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# As NumPy saves numbers.
_EXPONENT = re.compile(r"\d(\.\d{1,20})?[eE][-+]?[01]?\d", re.ASCII)
_MILLISECONDS = re.compile(r".*(?<!ss)(ms|msec|milliseconds)")
_OTHER_UNIT = re.compile(r".*(min|mins|minutes|hours)")
AS_FRAMES = "if these are frame numbers, name the columns start_frame and end_frame"


class Times:
    """Reads the cells of a sheet's columns of time."""

    def __init__(self, sheet: Sheet, videos: Videos) -> None:
        self.sheet = sheet
        self.videos = videos

    def frame(self, row: int, column: str) -> int:
        text = self.sheet.cells[row][self.sheet.places[column]]
        if _EXPONENT.fullmatch(text) and Fraction(text).denominator == 1:
            text = str(Fraction(text))
        if not (match := _FRAME.fullmatch(text)):
            raise self.sheet.fault(row, f"has {column} {text!r:.40}, which is no frame number")
        return int(match[1])

    def seconds(self, row: int, column: str, video: str, offset: Fraction | int = 0) -> Fraction:
        """Read seconds, mm:ss, h:mm:ss or a timecode, or milliseconds if the header says so."""
        place = self.sheet.places[column]
        text, header = self.sheet.cells[row][place], header_key(self.sheet.header[place])
        try:
            if offset < 0 and text.startswith("-"):
                time = -self._seconds(text[1:], header, video)
            else:
                time = self._seconds(text, header, video)
        except ValueError as error:
            raise self.sheet.fault(row, f"has {column} {text!r:.40}{error}") from None
        if offset:
            time -= offset
        if time > MAX_SECONDS:
            cause = f"has {column} {text}, past the limit of 100 hours; {AS_FRAMES}"
            raise self.sheet.fault(row, cause)
        return time

    def _seconds(self, text: str, header: str, video: str) -> Fraction:
        if match := _TIMECODE.fullmatch(text):
            return _timecode(match, self.videos.rate(video))
        if text.endswith(NO_SECONDS):
            raise ValueError(", which Excel holds as hours and minutes; type it as 0:01:30")
        if _EXPONENT.fullmatch(text):
            text = f"{float(text):.6f}"
        text = text.removesuffix("s").rstrip() if not _MILLISECONDS.fullmatch(header) else text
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
        if not minutes and _OTHER_UNIT.fullmatch(header):
            raise ValueError(", in minutes or hours; write seconds, mm:ss or h:mm:ss")
        return time / 1000 if not minutes and _MILLISECONDS.fullmatch(header) else time

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Return the marks that the file's clear cases use, or else the delimiter's usual one."""
        sheet = self.sheet
        places = [sheet.places[key] for key in ("start", "end", "time") if key in sheet.places]
        times = (cells[place] for cells in sheet.cells.values() for place in places)
        clear = (_TIME.fullmatch(text) for text in times if not _GROUPED.fullmatch(text))
        usual = "," if sheet.delimiter == ";" else "."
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
