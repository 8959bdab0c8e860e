"""Whether a folder may be trained in, and keeping other processes out of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from spirit.config.schema import Config
from spirit.config.settings import Variant, settings_of
from spirit.errors import InputError, log
from spirit.recipes.plan import inherit
from spirit.runs.folder import Run, remember


def member_name(variant: Variant) -> str:
    parts = (
        f"{key.rpartition('.')[2]}-{value}".removeprefix("with-")
        for key, value in variant.choices.items()
    )
    return re.sub(r"[^\w.-]+", "-", "_".join(parts)).strip(".-")[:200]


def is_finished(run: Run, variants: Sequence[Variant], resume: bool) -> bool:
    """Refuse a folder that training would harm."""
    if not run.exists:
        if run.folder.exists() and not run.folder.is_dir():
            raise InputError(f"{run.folder}: is a file; --out names a folder")
        # A scheduler's log may be there already, but nothing that a run would replace.
        for name in ("config.toml", "classes.json", "metrics.jsonl", "weights.safetensors", "eval"):
            if (run.folder / name).exists():
                raise InputError(
                    f"{run.folder}: holds {name} but is not a run; choose another --out"
                )
        return False
    if not run.holds_work:
        return False
    if not resume:
        state = (
            "a finished run"
            if run.about["finished"]
            else "an unfinished run; add --resume to go on"
        )
        raise InputError(f"{run.folder}: holds {state}. For a new run, choose another --out")
    names = [member_name(variant) for variant in variants if variant.choices]
    if names != [member.folder.name for member, _ in run.members]:
        raise InputError(f"{run.folder}: was started as another sweep; choose another --out")
    for variant in variants:
        if (member := Run(run.folder / member_name(variant))).exists:
            _require_same(member, inherit(variant.config))
    if run.about["finished"]:
        log.info("%s: is finished already", run.folder)
    return run.about["finished"]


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


def _require_same(run: Run, config: Config) -> None:
    """Refuse to continue a run under settings that would change its result."""
    before, now = settings_of(run.config), settings_of(config)
    free = ("runtime.", "cache.budget_gb", "data.root")
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not key.startswith(free):
            raise InputError(
                f"{run.folder}: was started with {key} = {before.get(key)}, not {now.get(key)}. "
                f"Resume with `spirit train {run.folder} --resume`, or choose another --out"
            )
