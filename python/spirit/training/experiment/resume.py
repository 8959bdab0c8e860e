"""Whether a folder may be trained in, keeping others out of it, and stopping so as to go on."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spirit.config.schema import SPLIT_KEYS
from spirit.config.settings import settings_of
from spirit.data.corpus import Corpus, drop_option
from spirit.errors import InputError, Unreadable, some
from spirit.loader import LoaderError
from spirit.models.card import read_card
from spirit.storage.runs.code import check_same_code
from spirit.storage.runs.folder import Run
from spirit.storage.runs.latest import remember
from spirit.storage.runs.provenance import note_unreadable
from spirit.training.experiment.plan import Plan

# Besides `runtime.*`, these may change on resuming.
FREE_KEYS = ("cache.budget_gb", "data.root", "data.features")
# So may these, since `runs.provenance` compares the classes and the split that they give.
COMPARED_BY_CONTENT = (
    "data.classes",
    "data.split_file",
    "data.drop",
    "data.train",
    "data.val",
    "data.test",
)


def check_resumable(run: Run, plans: Sequence[Plan], resume: bool) -> None:
    """Raise unless the folder is free for a new run, or `resume` may go on with the one in it."""
    if not run.exists:
        _check_free(run.folder)
        return
    if not run.holds_work:
        return
    if not resume:
        held = "a finished run"
        if not run.is_finished:
            held = "an unfinished run; add --resume to continue it"
        raise InputError(f"{run.folder}: holds {held}. For a new run, choose another --out")
    names = [plan.folder for plan in plans if plan.folder]
    if names != [member.folder.name for member, _ in run.members]:
        raise InputError(f"{run.folder}: was started as another sweep; choose another --out")
    free = FREE_KEYS if run.is_finished else FREE_KEYS + COMPARED_BY_CONTENT
    for plan in plans:
        if (member := Run(run.folder / plan.folder)).exists:
            _check_settings(member, plan, free)
            check_same_code(plan.config, member)
            if not member.is_finished:
                _check_weights(member)


def _check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")
    # A scheduler's log may be there already, but nothing that a run would replace.
    for name in ("config.toml", "classes.json", "metrics.jsonl", "weights.safetensors", "eval"):
        if (folder / name).exists():
            raise InputError(f"{folder}: holds {name} but is not a run; choose another --out")


def _check_settings(run: Run, plan: Plan, free: tuple[str, ...]) -> None:
    """Refuse to continue a run under settings that would change its result."""
    before, now = settings_of(run.trained_config), settings_of(plan.config)
    # A run lists only the keys that its split used.
    split_keys = before.keys() & {f"data.{key}" for key in SPLIT_KEYS}
    unlisted = split_keys - run.trained_settings.keys()
    for key in sorted(before.keys() | now.keys(), key=lambda key: (key.startswith("stages."), key)):
        is_free = key in free or key in unlisted or key.startswith("runtime.")
        if before.get(key) == now.get(key) or is_free or not plan.uses(key):
            continue
        cure = f"Resume with `spirit train {run.folder} --resume`"
        if settings_of(run.config).get(key) != before.get(key):
            cure = "Put that back in its config.toml"
        old, new = before.get(key, "its default"), now.get(key, "its default")
        raise InputError(
            f"{run.folder}: was started with {key} = {old}, not {new}. "
            f"{cure}, or choose another --out"
        )


def _check_weights(run: Run) -> None:
    """Find cut-off weights now: the best so far may not be read until training has ended."""
    for path in sorted(run.folder.glob("[!.]*.safetensors")):
        try:
            read_card(path)
        except InputError as error:
            raise InputError(
                f"{error}. Restore it from a copy, or start again with another --out"
            ) from None


@contextmanager
def owning(run: Run, is_writer: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if is_writer:
            run.folder.mkdir(parents=True, exist_ok=True)
            try:
                # Some cluster file systems have no locks.
                with suppress(NotImplementedError):
                    stack.enter_context(FileLock(run.folder / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"{run.folder}: another process is training it") from None
            remember(run)
        yield


@contextmanager
def noting_unreadable(run: Run, corpus: Corpus, whole: Run) -> Iterator[None]:
    """Record the videos at which a run stops, so that it may go on once they are mended.

    Args:
        whole: What the user resumes: the run, or its sweep.
    """
    try:
        yield
    except (LoaderError, InputError) as error:
        files = (error if isinstance(error, Unreadable) else Unreadable(error)).paths
        ids = corpus.unreadable(files)
        option = drop_option([*corpus.config.data.drop, *ids])
        if ids and not whole.holds_work:
            raise InputError(f"{error}\nMend {some(ids)}, or go on without: {option}") from None
        if not (whole.holds_work and (ids or files)):
            raise
        command = f"spirit train {shlex.quote(str(whole.folder))} --resume"
        if not ids:
            raise InputError(f"{error}\nThe run is saved; go on with: {command}") from None
        if run.exists:
            note_unreadable(run, ids)
        raise InputError(
            f"{error}\nThe run is saved. Mend {some(ids)} and go on with: {command}\n"
            f"To go on without, add: {option}"
        ) from None
