"""Launching an experiment: its checks, its machine and folder, and then each run and ensemble."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.config.code import code_names
from spirit.config.experiments import Experiment
from spirit.config.plugins.trust import using_own_code
from spirit.config.settings import to_toml
from spirit.data.corpus import Corpus
from spirit.data.splits import Split
from spirit.errors import InputError, log, some
from spirit.storage.cache.usage import session
from spirit.storage.files import write_text
from spirit.storage.runs.code import keep_code, with_kept_code
from spirit.storage.runs.folder import Run, new_folder
from spirit.training.experiment import needs
from spirit.training.experiment.plan import plan
from spirit.training.experiment.resume import (
    check_datasets,
    check_resumable,
    is_finished,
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
    variants = experiment.variants
    if out:
        check_resumable(Run(out), variants, resume)
        if is_finished(Run(out)):
            log.info("%s: is finished already", out)
            return Run(out)
    own_code = [name for variant in variants for name in code_names(variant.config)]
    with using_own_code(own_code), session.running(variants[0].config.cache.budget_gb):
        first = plan(variants[0].config)
        if out:
            check_datasets(Run(out), variants, first)
        # A run that has begun may always be finished.
        if not (out and Run(out).holds_work):
            first.refuse_copies()

        # Only now is torch imported, which takes seconds.
        from spirit.training.experiment.checks import check_losses, check_memory, check_parts
        from spirit.training.experiment.sameness import refuse_same_runs
        from spirit.training.runtime.machine import start_machine

        needs.require(variants, out)
        for variant in variants:
            check_parts(variant.config)
            check_memory(variant.config, first.dataset.classes)
            check_losses(variant.config, first.dataset.classes)
        if not (out and Run(out).holds_work):
            refuse_same_runs(variants, first.dataset.classes)
        # A test video is first read after the last epoch, which is too late to find it damaged.
        first.check_recordings(decode=["test"])
        with start_machine(first.config.runtime, callback) as machine:
            once, is_writer = machine.processes.once, machine.processes.is_writer
            run = Run(out or once(lambda: new_folder(name)))
            with owning(run, is_writer):
                # Again, now under the lock: the checks may have given another process hours.
                once(lambda: check_resumable(run, variants, resume))
                try:
                    if not once(lambda: is_finished(run)):
                        _train_all(run, name, experiment, first, machine)
                except InputError:
                    # A folder that was made for this attempt would only hide the latest real run.
                    if not out and is_writer and not run.holds_work:
                        shutil.rmtree(run.folder)
                    raise
    return run


def _train_all(
    whole: Run, name: str, experiment: Experiment, first: Corpus, machine: Machine
) -> None:
    from spirit.training.experiment.all_folds import report_over_folds
    from spirit.training.experiment.notices import notice_unread
    from spirit.training.experiment.run import train_run

    variants = experiment.variants
    if not variants[0].choices:
        notice_unread(variants[0], first.dataset.classes)
        with noting_unreadable(whole, first, whole):
            train_run(whole, name, first, machine)
        return
    if len({variant.folder for variant in variants}) < len(variants):
        raise InputError("the sweep lists a value twice, or two that differ in punctuation alone")
    machine.processes.once(lambda: _start_sweep(whole, name, experiment))
    for k, variant in enumerate(variants, 1):
        if is_finished(run := Run(whole.folder / variant.folder)):
            continue
        log.info("Run %d of %d: %s", k, len(variants), variant.folder)
        corpus = plan(with_kept_code(variant.config, run.folder))
        if not run.holds_work:
            corpus.refuse_copies()
        corpus.check_recordings(decode=["test"])
        notice_unread(variant, corpus.dataset.classes)
        with noting_unreadable(run, corpus, whole):
            own_machine = machine.under(corpus.config.runtime, variant.folder)
            train_run(run, f"{name}/{variant.folder}", corpus, own_machine)
        # What only this run needed may make room for the next.
        session.release()
    for folder in experiment.ensembles:
        if not is_finished(Run(whole.folder / folder)):
            _evaluate_ensemble(whole, folder, experiment, machine)
    machine.processes.once(lambda: report_over_folds(whole, variants))
    machine.processes.once(lambda: whole.update(finished=True))


def _start_sweep(sweep: Run, name: str, experiment: Experiment) -> None:
    """Write the configs of the runs to come, so that the folder alone can be resumed."""
    sizes = {}
    for variant in experiment.variants:
        text, folder = to_toml(variant.config), sweep.folder / variant.folder
        if not Run(folder).holds_work:
            write_text(folder / "config.toml", text)
            keep_code(variant.config, folder)
        sizes[variant.folder] = len(text.encode())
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
        raise InputError(f"{run.folder}: its members must have the same split, and do not")
    log.info("Ensemble: %s", some(members))
    configs = {variant.folder: variant.config for variant in experiment.variants}
    kept = [with_kept_code(configs[member], sweep.folder / member) for member in members]
    with using_own_code(name for config in kept for name in code_names(config)):
        evaluate_trained(run, replace(plan(kept[0]), split=splits[0]), machine)
