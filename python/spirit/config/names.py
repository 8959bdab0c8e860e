"""The names of tasks and tracks, which people write in the singular or in the plural."""

from __future__ import annotations

from collections.abc import Iterable

# Each of our tasks is named by the plural of its track.
TRACKS = ("triplet", "phase", "step", "event")


def known_name(word: str, names: Iterable[str] = TRACKS) -> str:
    """Return the name that a word stands for, in either number and in any case, or else the word.

    `known_name("Phases")` is the track `phase`, and `known_name("phase", ["phases"])` is `phases`.
    """
    names = list(names)
    if word in names:
        return word
    return next((name for name in names if _singular(name) == _singular(word)), word)


def _singular(word: str) -> str:
    return word.strip().casefold().removesuffix("s")
