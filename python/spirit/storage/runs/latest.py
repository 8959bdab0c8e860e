"""Which run a command means when it names none: the last one trained from this directory."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from spirit.errors import InputError, is_first_process
from spirit.storage.cache import cache_folder, digest
from spirit.storage.files import WriteError, read_json, read_text, write_json, write_text
from spirit.storage.runs.folder import RUNS, Run, warn_once


def _pointer() -> Path:
    return cache_folder() / "latest" / digest(Path.cwd())


def _notes() -> tuple[Path, Path]:
    """The last `train` is noted in the cache and, until it has finished, beside the older runs."""
    return _pointer().with_suffix(".json"), RUNS / ".last-train"


def note_attempt(folder: Path | None = None) -> None:
    """Record that a `train` has begun, so that no older run is taken for its result."""
    if not is_first_process():
        return
    for path in _notes():
        if path.parent != RUNS or any(RUNS.glob("*/run.json")):
            with contextlib.suppress(WriteError):
                write_json(path, {"time": time.time(), "folder": folder and str(folder)})


def remember(run: Run) -> None:
    """Record the folder that the present `train` works in, which may be outside `runs/`."""
    folder = run.folder.absolute()
    note_attempt(folder)
    try:
        write_text(_pointer(), str(folder))
    except WriteError:
        if folder.parent != RUNS.absolute():
            warn_once(f"The cache cannot be written, so name {run.folder} to `spirit eval`")
        return
    if run.is_finished:
        with contextlib.suppress(OSError):
            _notes()[1].unlink()


def latest(name: str | None = None) -> Run | None:
    """Return the run that was started last from this directory, of the config `name` if given."""
    folders = list(RUNS.iterdir()) if RUNS.is_dir() else []
    with contextlib.suppress(InputError, OSError):
        folders.append(Path(read_text(_pointer())))
    runs = [run for run in map(Run, folders) if run.exists and name in (None, run.about["name"])]
    return max(runs, key=lambda run: run.about["started"], default=None)


def last_trained() -> Run:
    """Return the run of the last `train` from this directory, and never one from before it."""
    notes: list[dict[str, Any]] = []
    for path in _notes():
        with contextlib.suppress(InputError, OSError):
            notes.append(read_json(path))
    newest = latest()
    note = max(notes, key=lambda note: note.get("time", 0), default={})
    # Another machine, with a cache of its own, may have trained here since.
    if newest and newest.started > note.get("time", 0):
        return newest
    if not note:
        raise InputError(
            "no run was started from this folder; name one, or try `spirit train demo`"
        )
    if note.get("folder") and (run := Run(Path(note["folder"]))).exists:
        return run
    cure = f"name an earlier run, as in `spirit eval {newest.folder}`" if newest else "name a run"
    raise InputError(
        f"the last `spirit train` in this folder left no model. Train again, or {cure}"
    )
