"""Whether the videos of a folder are the parts of one recording, each once and none missing."""

from __future__ import annotations

import filecmp
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from spirit.errors import InputError, some
from spirit.loader import open_frames

# A date or a time of day, which rises from part to part by any amount.
_STAMP = (
    r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[-_ t]*\d\d(?:[-_.:h]?\d\d){1,2}|[-_ t]+\d\d[-_.:h]"
    r"\d\dm\d\d)?|\d\d[-.:h]\d\d[-.:m]\d\d|(?!000)\d{6,}"
)
_PIECE = re.compile(rf"(?P<stamp>{_STAMP})(?!\d)|(?P<number>\d+)|(?P<word>[^\W\d_]+)")
# After such a word, numbers start at 0 or 1. A recorder's running number starts anywhere.
_PART_WORDS = ("part", "pt", "partie", "parte", "teil", "deel", "seg", "segment", "chapter")
# After these, a number counts operations or cameras.
_OTHER_WORDS = ("case", "fall", "patient", "pat", "ch", "channel", "cam", "camera")
_INCOMPLETE_SUFFIXES = (".part", ".partial", ".crdownload", ".tmp")
_STARTED = re.compile(
    r"((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?:[-_ t]*([0-2]\d)[-_.:h]?([0-5]\d))?"
)
MAX_PAUSE = timedelta(hours=1)

Piece = str | int | None


def check_series(files: Sequence[Path]) -> None:
    """Refuse files, in the order of their names, that may not be one whole recording."""
    if len(files) < 2:
        return
    fault = (
        _duplicate_part(files)
        or _incomplete_download(files)
        or _break_in_names(files)
        or _long_pause(files)
    )
    if fault:
        raise InputError(
            f"{files[0].parent}: its videos are not joined, since {fault}. Correct the folder, or "
            "list the recording's files in a videos.csv with the columns video and files"
        )


def _duplicate_part(files: Sequence[Path]) -> str | None:
    for one, other in itertools.combinations(files, 2):
        if one.stem.casefold() == other.stem.casefold():
            return f"{one.name} and {other.name} are the same part"
        if filecmp.cmp(one, other, shallow=False):
            return f"{other.name} is a copy of {one.name}"
    return None


def _incomplete_download(files: Sequence[Path]) -> str | None:
    kinds = {file.suffix.lower() for file in files}
    for path in files[0].parent.glob("[!.]*"):
        if path.suffix.lower() in _INCOMPLETE_SUFFIXES and Path(path.stem).suffix.lower() in kinds:
            return f"{path.name} has not been copied in full"
    return None


def _long_pause(files: Sequence[Path]) -> str | None:
    """By the dates in their names, each part must start soon after the last one ends."""
    for one, other in itertools.pairwise(files):
        stamps = [_STARTED.search(file.stem.lower()) for file in (one, other)]
        with suppress(ValueError):
            first, second = (
                datetime.strptime("".join(stamp.groups("00")), "%Y%m%d%H%M")
                for stamp in stamps
                if stamp
            )
            has_times = all(stamp and stamp[4] for stamp in stamps)
            pause = second - first - (MAX_PAUSE if has_times else timedelta(days=1))
            if pause > timedelta() and pause.total_seconds() > len(open_frames(one)):
                return f"{other.name} starts long after {one.name} ends"
    return None


def _pieces(file: Path) -> list[Piece]:
    """Split `CH1_0007_101500` into "ch", 1, 7 and None for the time."""
    pieces = _PIECE.finditer(file.stem.casefold())
    return [int(piece["number"]) if piece["number"] else piece["word"] for piece in pieces]


def _break_in_names(files: Sequence[Path]) -> str | None:
    """Names must differ in nothing but their times and one number or letter, which counts on."""
    names = [_pieces(file) for file in files]
    # As in op, op_2, op_3: the first part has no number.
    if len(names[0]) < len(names[1]) and names[1][: len(names[0])] == names[0]:
        *added, number = names[1][len(names[0]) :]
        if number in (1, 2) and isinstance(number, int) and set(added) <= set(_PART_WORDS):
            names[0] = [*names[0], *added, number - 1]
    names_do_not_match = (
        f"{some(file.name for file in files)} are not named as the parts of one recording"
    )
    if len({len(name) for name in names}) > 1:
        return names_do_not_match
    columns = list(zip(*names, strict=True))
    changing = [k for k, column in enumerate(columns) if len(set(column)) > 1]
    if not changing:
        stamps = {tuple(re.findall(r"\d+", file.stem)) for file in files}
        return None if None in names[0] and len(stamps) == len(files) else names_do_not_match
    place = changing[0]
    counts = _counts(columns[place])
    if len(changing) > 1 or not counts:
        return names_do_not_match
    word = names[0][place - 1] if place else None
    is_last = not any(isinstance(piece, int) for piece in names[0][place + 1 :])
    is_a_number = isinstance(names[0][place], int)
    counts_something_else = word in _OTHER_WORDS or (word and not is_last)
    if is_a_number and word not in _PART_WORDS and counts_something_else:
        return names_do_not_match
    for k in range(1, len(files)):
        if counts[k] != counts[k - 1] + 1:
            cause = "a part is missing" if counts[k] > counts[k - 1] else "the count does not go on"
            return f"{cause} between {files[k - 1].name} and {files[k].name}"
    starts_at_one = isinstance(names[0][place], str) or names[0][place - 1] in _PART_WORDS
    if counts[0] == 2 or (counts[0] > 2 and starts_at_one):
        return f"a part is missing before {files[0].name}"
    return None


def _counts(column: Sequence[Piece]) -> list[int] | None:
    """Read numbers, or words that differ in their last letter alone, with `a` as 1."""
    numbers = [piece for piece in column if isinstance(piece, int)]
    if len(numbers) == len(column):
        return numbers
    words = [piece for piece in column if isinstance(piece, str)]
    if len(words) == len(column) and len({word[:-1] for word in words}) == 1:
        return [ord(word[-1]) - ord("a") + 1 for word in words]
    return None
