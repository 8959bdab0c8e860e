"""What is wrong with a dataset, with each thing said once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from spirit.errors import some

# Up to this many problems of one kind are told in full.
MAX_ALIKE = 3
MAX_PLACES = 30
_PARTICULARS = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|; see also .*|\d[\d.,:]*""")
_PLACE = re.compile(r"(?:row|line|frame|element|annotation|region) \w?\d+")


@dataclass(frozen=True)
class Problem:
    """An error or a warning about a dataset.

    Attributes:
        message: It reads "FILE: cause", and the cause may start with a row or a frame.
        video: The video that an error makes unusable. If None, that is the whole dataset.
        is_error: False for a warning.
        track: If given, the problem concerns this track alone.
        unread: The file, if the problem is only that no reader took it.
    """

    message: str
    video: str | None = None
    is_error: bool = True
    track: str | None = None
    unread: Path | None = None


def distinct(problems: Iterable[Problem]) -> list[Problem]:
    """Merge the problems that differ only in their file, video, numbers and quoted values.

    The first is told in full, and the others by their places.
    """
    kinds: dict[tuple[bool, str], list[Problem]] = defaultdict(list)
    seen = set()
    for problem in problems:
        if problem.message not in seen:
            seen.add(problem.message)
            kinds[problem.is_error, _kind(problem)].append(problem)
    merged = []
    for alike in kinds.values():
        first, *others = alike
        if len(alike) <= MAX_ALIKE:
            merged += alike
            continue
        places = dict.fromkeys(_place(problem, first) for problem in others)
        message = (
            f"{first.message}. The same holds for {len(others):,} more: {some(places, MAX_PLACES)}"
        )
        merged.append(Problem(message, is_error=first.is_error))
    return merged


def _kind(problem: Problem) -> str:
    cause = problem.message.partition(": ")[2] or problem.message
    if problem.video:
        cause = re.sub(rf"(?<!\w){re.escape(problem.video)}(?!\w)", "", cause)
    return _PARTICULARS.sub("", cause)


def _place(problem: Problem, first: Problem) -> str:
    file, _, cause = problem.message.partition(": ")
    if not (place := _PLACE.match(cause)):
        return problem.video or PurePath(file).name
    return place[0] if first.message.startswith(file) else f"{PurePath(file).name} {place[0]}"
