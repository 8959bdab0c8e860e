"""Launching an experiment: its checks, its machine and folder, and then each run and ensemble."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.config.code import code_names
from spirit.config.experiments import Experiment
from spirit.config.plugins.trust import using_own_code
from spirit.data.corpus import Corpus
from spirit.data.splits import Split
from spirit.errors import InputError, log, some
from spirit.storage.cache.usage import session
from spirit.storage.files import write_text
from spirit.storage.runs.code import copy_code, with_copied_code
from spirit.storage.runs.folder import Run, new_folder
from spirit.training.experiment.checks import check_experiment, open_videos
from spirit.training.experiment.plan import Plan
from spirit.training.experiment.resume import (
    check_resumable,
    noting_unreadable,
    owning,
)

if TYPE_CHECKING:
    from spirit.training.runtime.machine import Callback, Machine


def launch(
    name: str,
    experiment: Experiment,
    out: Path | None,
    resume: bool,
    callback: Callback | None,
) -> Run:
    """Train what is not done yet, in `out` or else in a new folder."""
    plans = [Plan(variant) for variant in experiment.variants]
    if out:
        check_resumable(Run(out), plans, resume)
        if Run(out).is_finished:
            log.info("%s: is finished already", out)
            return Run(out)
    own_code = [name for plan in plans for name in code_names(plan.config)]
    with using_own_code(own_code), session.running(plans[0].config.cache.budget_gb):
        first = check_experiment(plans, out)

        from spirit.training.runtime.machine import start_machine

        with start_machine(first.config.runtime, callback) as machine:
            once, is_writer = machine.processes.once, machine.processes.is_writer
            run = Run(out or once(lambda: new_folder(name)))
            with owning(run, is_writer):
                # Again, now under the lock: the checks may have given another process hours.
                once(lambda: check_resumable(run, plans, resume))
                try:
                    if not once(lambda: run.is_finished):
                        _train_all(run, name, experiment, plans, first, machine)
                except InputError:
                    # A folder that was made for this attempt would only hide the latest real run.
                    if not out and is_writer and not run.holds_work:
                        shutil.rmtree(run.folder)
                    raise
    return run


def _train_all(
    whole: Run,
    name: str,
    experiment: Experiment,
    plans: Sequence[Plan],
    first: Corpus,
    machine: Machine,
) -> None:
    from spirit.training.experiment.run import train_run

    if not plans[0].variant.choices:
        with noting_unreadable(whole, first, whole):
            train_run(whole, name, plans[0], first, machine)
        return
    from spirit.training.experiment.all_folds import report_over_folds

    machine.processes.once(lambda: _start_sweep(whole, name, experiment, plans))
    for k, plan in enumerate(plans, 1):
        run = Run(whole.folder / plan.folder)
        if run.is_finished:
            continue
        log.info("Run %d of %d: %s", k, len(plans), plan.folder)
        corpus = open_videos(with_copied_code(plan.config, run.folder))
        if not run.holds_work:
            corpus.refuse_copies()
        corpus.check_recordings(decode=["test"])
        with noting_unreadable(run, corpus, whole):
            own_machine = machine.under(plan.config.runtime, plan.folder)
            train_run(run, f"{name}/{plan.folder}", plan, corpus, own_machine)
        # What only this run needed may make room for the next.
        session.release()
    for folder in experiment.ensembles:
        if not Run(whole.folder / folder).is_finished:
            _evaluate_ensemble(whole, folder, experiment, machine)
    machine.processes.once(lambda: report_over_folds(whole, experiment.variants))
    machine.processes.once(lambda: whole.update(finished=True))


def _start_sweep(sweep: Run, name: str, experiment: Experiment, plans: Sequence[Plan]) -> None:
    """Write the configs of the runs to come, so that the folder alone can be resumed."""
    sizes = {}
    for plan in plans:
        text, folder = plan.to_toml(), sweep.folder / plan.folder
        if not Run(folder).holds_work:
            write_text(folder / "config.toml", text)
            copy_code(plan.config, folder)
        sizes[plan.folder] = len(text.encode())
    if sweep.holds_work:
        sweep.update(config_bytes=sizes)
    else:
        choices = {variant.folder: variant.choices for variant in experiment.variants}
        ensembles = experiment.ensembles
        shown = {"rows": experiment.rows, "ensembles": ensembles, "ensemble": ensembles.get("")}
        about = {key: value for key, value in shown.items() if value}
        sweep.start(name=name, members=choices, config_bytes=sizes, **about)


def _evaluate_ensemble(sweep: Run, folder: str, experiment: Experiment, machine: Machine) -> None:
    from spirit.training.experiment.evaluation import evaluate_trained

    run, listed = Run(sweep.folder / folder), experiment.ensembles[folder]
    members = listed["members"]
    if folder:
        name = f"{sweep.about['name']}/{folder}"
        relative = listed | {"members": [f"../{member}" for member in members]}
        machine.processes.once(lambda: run.start(name=name, ensemble=relative))
    splits = [Split(**Run(sweep.folder / member).about["split"]) for member in members]
    if any(split.lists != splits[0].lists for split in splits):
        raise InputError(
            f"{run.folder}: the members of an ensemble must have the same split, and these do not. "
            f"Set the split in the ensemble's own file, which applies to them all"
        )
    log.info("Ensemble: %s", some(members))
    configs = {variant.folder: variant.config for variant in experiment.variants}
    copied = [with_copied_code(configs[member], sweep.folder / member) for member in members]
    with using_own_code(name for config in copied for name in code_names(config)):
        evaluate_trained(run, replace(open_videos(copied[0]), split=splits[0]), machine)
