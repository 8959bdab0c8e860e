"""What users are told: errors that they can mend, and notices."""

from __future__ import annotations

import difflib
import logging
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger("spirit")


class Notices(logging.Handler):
    """Writes progress, notices and errors to standard error. A command says each notice once."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            if record.getMessage() in self.shown:
                return
            self.shown.add(record.getMessage())
        lead = {logging.WARNING: "Notice: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        print(lead + record.getMessage(), file=sys.stderr, flush=True)


def notify(notice: str) -> str:
    """Give a notice that bears on a score, and return it for the results."""
    log.warning("%s", notice)
    return notice


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def show_notices() -> None:
    """Let a program see what the command shows, unless it has set up logging itself."""
    for handler in log.handlers:
        # A command keeps its handler to its end. Each call of a program is as a new command.
        if isinstance(handler, Notices) and log.propagate:
            handler.shown.clear()
    if not log.hasHandlers():
        log.addHandler(Notices())
        if log.level == logging.NOTSET:
            log.setLevel(logging.INFO if is_first_process() else logging.ERROR)


class InputError(ValueError):
    """A mistake in a file, a setting or an argument. The message gives the cause and the cure."""


class Prerequisite(NamedTuple):
    """A dataset, file or package that is missing. `subject` names it, and each cure is a line."""

    subject: str
    fault: str
    cures: tuple[str, ...] = ()


class MissingPrerequisites(InputError):
    """Lists all that the user must get before a command can run, with each subject named once."""

    def __init__(self, *prerequisites: Prerequisite) -> None:
        distinct: dict[str, Prerequisite] = {}
        for prerequisite in prerequisites:
            distinct.setdefault(prerequisite.subject, prerequisite)
        self.prerequisites = tuple(distinct.values())
        super().__init__(*self.prerequisites)

    def __str__(self) -> str:
        texts = [
            "\n   ".join([prerequisite.fault, *prerequisite.cures])
            for prerequisite in self.prerequisites
        ]
        if len(texts) == 1:
            return texts[0]
        numbered = [f"{k}. {text}" for k, text in enumerate(texts, 1)]
        return "\n\n".join([f"{len(texts)} things are needed first.", *numbered])


def some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def suggestion(word: str, choices: Iterable[str], closeness: float = 0.6) -> str:
    """Return "; did you mean x?", or nothing if no choice is close."""
    close = difflib.get_close_matches(word, list(choices), 1, closeness)
    return f"; did you mean {close[0]}?" if close else ""


def first_line(error: BaseException) -> str:
    """Shorten a library's error to what fits in one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


class Unreadable(InputError):
    """The loader's errors, in one message. `paths` has their files."""

    def __init__(self, *errors: Exception) -> None:
        super().__init__("\n".join(dict.fromkeys(map(str, errors))))
        self.paths = [path for error in errors if (path := getattr(error, "path", None))]


class Stopped(BaseException):
    """A signal has ended the work."""

    def __init__(self, signal: int) -> None:
        self.signal = signal
