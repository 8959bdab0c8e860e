"""Trained clip classifiers in the cache, which runs with the same settings and data share."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

from spirit.cache import CLASSIFIERS, cache_folder, entries
from spirit.cache.usage import make_room
from spirit.errors import log
from spirit.files import WriteError, copy_file
from spirit.runs.folder import Run


def _entry(key: str) -> Path:
    return cache_folder() / CLASSIFIERS / f"{key}.safetensors"


def keep_classifier(key: str, weights: Path, run: Run, stage: str = "classifier") -> None:
    """Copy a stage's weights and log into the cache, if it can take them."""
    # Its videos changed on the way, so training anew under this key would give other weights.
    if run.repairs:
        return
    about = {"run": str(run.folder.absolute()), "log": run.stage_log(stage)}
    make_room(weights.stat().st_size)
    try:
        with entries.locked(_entry(key)):
            entries.write_entry(_entry(key), partial(shutil.copyfile, weights), about)
    except WriteError as error:
        log.warning("%s. Another run will train its own %s", error, stage)


def reuse_classifier(key: str, weights: Path, run: Run, stage: str = "classifier") -> bool:
    """Copy the weights and log kept under `key` into a run. Return False if none is intact."""
    path = entries.find(_entry(key))
    about = entries.read_record(path) if path else None
    if not (path and about):
        entries.report_damage(_entry(key))
        return False
    log.info("%s: reusing one that was trained with the same settings and data", stage)
    copy_file(path, weights)
    run.write_log(stage, about["log"])
    return True
