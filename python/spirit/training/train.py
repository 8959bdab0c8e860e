"""`spirit train`.

In `experiment/`, `loading.py` turns a config into its runs, `plan.py` resolves each into stages,
`checks.py` checks them, `launch.py` goes through the runs, and `run.py` trains one.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import copy_context
from pathlib import Path
from typing import Any

from spirit.config.code import code_names
from spirit.config.plugins.trust import trusting
from spirit.config.settings import Overrides, locate
from spirit.errors import InputError, is_first_process, show_notices
from spirit.storage.runs.code import with_copied_code
from spirit.storage.runs.folder import Run
from spirit.storage.runs.latest import latest, note_attempt, remember
from spirit.storage.runs.trained import Location, TrainedRun
from spirit.training.experiment.launch import launch
from spirit.training.experiment.loading import open_experiment
from spirit.training.experiment.prerequisites import pinning_models


def train(
    config: Location,
    overrides: Overrides | None = None,
    *,
    out: Location | None = None,
    resume: bool = False,
    trust_code: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> TrainedRun:
    """Train a config, and evaluate it on its held-out videos.

    Args:
        config: A TOML file, the name of a shipped config or, with `resume`, a run folder.
        overrides: Settings on top of it, as in `{"train.epochs": 1}`. A head, a loss or another
            part may be given as its class.
        out: The run folder; by default a new one in `runs/`.
        resume: Go on with the run in `out`, or else with this config's latest.
        trust_code: Run the user's code that a stored run names: the one that is resumed by its
            folder, the one in `train.init`, or a teacher.
        callback: Gets each row of `metrics.jsonl` as it is written, in the first process. In a
            sweep, the row also names its `run`.

    Raises:
        InputError: A setting or a file is wrong. The message gives the cause and the cure.
    """
    show_notices()
    note_attempt()
    folder = Path(out).expanduser() if out else None
    if (given := Run(Path(config).expanduser())).exists:
        if not resume or folder:
            raise InputError(
                f"{given.folder}: is a run, not a config. To continue it, give --resume and no "
                f"--out. To train it again, name {given.folder / 'config.toml'}"
            )
        name, folder = given.about["name"], given.folder
    else:
        name = locate(os.fspath(config)).stem
    if resume and not folder:
        if not (last := latest(name)):
            raise InputError(
                f"there is no run of {name} to resume here; name its folder with --out"
            )
        folder = last.folder
    caller = copy_context()

    def report(row: dict[str, Any]) -> None:
        # The callback is the caller's program, whose own calls decide what they trust.
        if callback:
            caller.run(callback, row)

    with trusting(trust_code), pinning_models(folder):
        experiment = open_experiment(config, overrides or {})
        run = launch(name, experiment, folder, resume, report if callback else None)
    if is_first_process():
        remember(run)
    copied = [with_copied_code(v.config, run.folder / v.folder) for v in experiment.variants]
    return TrainedRun(run.folder, tuple(name for config in copied for name in code_names(config)))
