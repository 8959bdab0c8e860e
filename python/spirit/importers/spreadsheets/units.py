"""The unit that a header states for a column of times, as in `Start (hh:mm)` or `end_ms`."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import lru_cache
from typing import Literal

Unit = Literal["µs", "ms", "s", "min", "decimal min", "h", "mm:ss", "hh:mm", "frames"]
# The ways of writing each unit, without spaces and punctuation.
_SPELLINGS: dict[Unit, tuple[str, ...]] = {
    "s": ("s", "sec", "secs", "second", "seconds", "ssmsec", "ssms", "sek", "timecode", "tc"),
    "ms": ("ms", "msec", "msecs", "millis", "millisec", "millisecond", "milliseconds"),
    "µs": ("μs", "usec", "microseconds"),
    "mm:ss": ("mmss", "mss", "minsec", "minutesseconds", "mmssms"),
    "hh:mm": ("hhmm", "hmm", "hm", "hmin", "hrmin", "hoursminutes", "stdmin"),
    "min": ("min", "mins", "minute", "minutes", "minuten", "m"),
    "decimal min": ("decimalmin", "decimalminutes"),
    "h": ("h", "hr", "hrs", "hour", "hours", "std"),
    "frames": ("frame", "frames"),
}
_UNITS: dict[str, Unit] = {word: unit for unit, words in _SPELLINGS.items() for word in words}
# Times of three parts explain themselves.
_UNITS |= dict.fromkeys(("hhmmss", "hmmss", "hms", "hhmmssms", "hhmmssff"), "s")
# What may follow the name of a column of seconds, the likeliest first.
ENDINGS = ("", *(word for word, unit in _UNITS.items() if unit != "frames"))
# How many seconds a plain number counts.
SECONDS: dict[Unit, Fraction] = {
    "µs": Fraction(1, 10**6),
    "ms": Fraction(1, 1000),
    "min": Fraction(60),
    "decimal min": Fraction(60),
    "h": Fraction(3600),
}
_IN_BRACKETS = re.compile(r"[(\[](?:in )?([^)\]]*)[)\]]")
_NAMES = re.compile(r"^(?:start|begin|onset|from|end|stop|offset|to|duration)?(?:timestamp|time)?")


def unit_named(text: str) -> Unit | None:
    """Return the unit that some text spells, and nothing else."""
    text = text.casefold().strip()
    if re.fullmatch(r"m(in)? ?: ?s", text):
        return "mm:ss"
    if match := re.fullmatch(r"(h+:)?(m+:)?s+([.,](ms|msec|f+|s+|x+|0+))?|h+:m+:s+[:;]f+", text):
        return "mm:ss" if match[2] and not match[1] else "s"
    if re.fullmatch(r"(m+:)?s+:\w+", text):
        # The last part counts frames or milliseconds, and would be taken for seconds.
        return None
    return _UNITS.get(re.sub(r"[\W_]", "", text))


@lru_cache(maxsize=256)
def unit_of(header: str) -> Unit | None:
    """Return the unit in a header's brackets, after its name, or in its last words."""
    header = header.casefold()[:200]
    in_brackets = _IN_BRACKETS.findall(header)
    after_name = _NAMES.sub("", re.sub(r"[\s_-]", "", header))
    words = re.split(r"[\s_/-]+", header)
    # One letter at the end of a name of the user's own is too little to go by.
    last_words = [" ".join(words[k:]) for k in range(1, len(words)) if len(words[-1]) > 1]
    return next(filter(None, map(unit_named, [*in_brackets, after_name, *last_words])), None)


@lru_cache(maxsize=256)
def unknown_unit(header: str) -> str | None:
    """Return what stands in a header's brackets, if it looks like a unit and is none of ours."""
    for text in _IN_BRACKETS.findall(header[:200]):
        looks_like_a_unit = ":" in text or (text.isalpha() and len(text) <= 3)
        if looks_like_a_unit and not unit_named(text):
            return text
    return None
