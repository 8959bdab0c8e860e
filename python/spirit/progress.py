"""Progress on standard error: a bar on a terminal, and occasional lines in a log."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from spirit.errors import log

SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much more has been done."""
    console = Console(stderr=True)
    drawn = console.is_terminal and log.isEnabledFor(logging.INFO)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not drawn)
    task = bar.add_task(escape(title), total=total, completed=done)
    last = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal last
        bar.advance(task, amount)
        if not drawn and time.monotonic() - last > SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            log.info("%s: %d of %d", title, bar.tasks[0].completed, total)

    with bar:
        yield advance
