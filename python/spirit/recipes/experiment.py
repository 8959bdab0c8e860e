"""An experiment from its checks to its results: one run, or several and their ensembles."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.cache.usage import session
from spirit.config.code import code_names
from spirit.config.experiments import Experiment, Variant
from spirit.config.schema import Config
from spirit.config.settings import to_toml
from spirit.datasets.corpus import Corpus, drop_option
from spirit.datasets.splits import Split
from spirit.errors import InputError, log, some
from spirit.files import remove_partial, write_json, write_text
from spirit.loader import LoaderError
from spirit.recipes import needs
from spirit.recipes.plan import plan
from spirit.runs.code import keep_code, with_kept_code
from spirit.runs.folder import Run, new_folder
from spirit.runs.provenance import (
    check_same_dataset,
    describe_dataset,
    note_unreadable,
    record_resume,
    unreadable,
)
from spirit.runs.resume import check_resumable, is_finished, owning
from spirit.trust import Trust

if TYPE_CHECKING:
    from spirit.machine import Machine


def _trust(config: Config, trust_code: bool) -> Trust:
    return Trust(trust_code, code_names(config))


def run_experiment(
    name: str, experiment: Experiment, out: Path | None, resume: bool, trust_code: bool
) -> Run:
    """Train what is not done yet, in `out` or else in a new folder."""
    variants = experiment.variants
    if out:
        check_resumable(Run(out), variants, resume)
        if is_finished(Run(out)):
            log.info("%s: is finished already", out)
            return Run(out)
    with session.running(variants[0].config.cache.budget_gb):
        return _train(name, experiment, out, resume, trust_code)


def _train(
    name: str, experiment: Experiment, out: Path | None, resume: bool, trust_code: bool
) -> Run:
    variants = experiment.variants
    first = plan(variants[0].config, _trust(variants[0].config, trust_code))
    if out:
        _check_datasets(Run(out), variants, first, trust_code)

    # Only now is torch imported, which takes seconds.
    from spirit.devices import Device
    from spirit.machine import Machine
    from spirit.processes import joining
    from spirit.recipes.parts import check_memory, check_parts

    needs.require(variants, out)
    for variant in variants:
        check_parts(variant.config, _trust(variant.config, trust_code))
        check_memory(variant.config, first.dataset.classes)
    # A test video is first read after the last epoch, which is too late to find it damaged.
    first.check_recordings(decode=["test"])
    device = Device.choose(first.config.runtime)
    with joining(device) as processes:
        run = Run(out or processes.once(lambda: new_folder(name)))
        machine = Machine(first.config.runtime, device, processes)
        with owning(run, processes.is_writer):
            # Again, now under the lock: the checks may have given another process hours.
            processes.once(lambda: check_resumable(run, variants, resume))
            if processes.once(lambda: is_finished(run)):
                return run
            try:
                if variants[0].choices:
                    _sweep(run, name, experiment, machine, trust_code)
                else:
                    with _noting_unreadable(run, first, run):
                        _single(run, name, first, machine, trust_code)
            except InputError:
                # A folder that was made for this attempt would only hide the latest real run.
                if not out and processes.is_writer and not run.holds_work:
                    shutil.rmtree(run.folder)
                raise
    return run


def _check_datasets(run: Run, variants: Sequence[Variant], first: Corpus, trust_code: bool) -> None:
    """Compare the dataset with what every started run saw, so that no sweep mixes two."""
    members = [(Run(run.folder / variant.folder), variant.config) for variant in variants]
    started = [(member, config) for member, config in members if member.holds_work]
    mended: set[str] = set()
    for member, _ in started:
        mended.update(unreadable(member), member.repairs.get("mended", []))
    planned, corpus = variants[0].config, first
    for member, config in started:
        if (config.data, config.train.init) != (planned.data, planned.train.init):
            planned, corpus = config, plan(config, _trust(config, trust_code))
        check_same_dataset(member, corpus, mended if is_finished(member) else ())


def _sweep(run: Run, name: str, experiment: Experiment, machine: Machine, trust_code: bool) -> None:
    members = {variant.folder: variant for variant in experiment.variants}
    if len(members) < len(experiment.variants):
        raise InputError("the sweep lists a value twice, or two that differ in punctuation alone")
    machine.processes.once(lambda: _start_sweep(run, name, experiment))
    for k, (folder, variant) in enumerate(members.items(), 1):
        member = Run(run.folder / folder)
        if not is_finished(member):
            log.info("Run %d of %d: %s", k, len(members), folder)
            config = with_kept_code(variant.config, member.folder)
            corpus = plan(config, _trust(config, trust_code))
            corpus.check_recordings(decode=["test"])
            with _noting_unreadable(member, corpus, run):
                _single(
                    member, f"{name}/{folder}", corpus, machine.under(config.runtime), trust_code
                )
            # What only this run needed may make room for the next.
            session.release()
    for folder, listed in experiment.ensembles.items():
        if not is_finished(Run(run.folder / folder)):
            _ensemble(
                run,
                folder,
                [members[member].config for member in listed["members"]],
                machine,
                trust_code,
            )
    machine.processes.once(lambda: run.update(finished=True))


def _ensemble(
    sweep: Run, folder: str, configs: Sequence[Config], machine: Machine, trust_code: bool
) -> None:
    """Evaluate one of a sweep's ensembles, whose members have these configs."""
    from spirit.recipes.evaluation import evaluate_trained

    run, listed = Run(sweep.folder / folder), sweep.about["ensembles"][folder]
    members = [Run(sweep.folder / member) for member in listed["members"]]
    if folder:
        name = f"{sweep.about['name']}/{folder}"
        relative = [f"../{member}" for member in listed["members"]]
        machine.processes.once(
            lambda: run.start(name=name, ensemble=listed | {"members": relative})
        )
    splits = [Split(**member.about["split"]) for member in members]
    if any(split.lists != splits[0].lists for split in splits):
        raise InputError(f"{run.folder}: its members must have the same split, and do not")
    log.info("Ensemble: %s", some(listed["members"]))
    kept = [with_kept_code(c, member.folder) for c, member in zip(configs, members, strict=True)]
    trust = Trust(trust_code, tuple(name for config in kept for name in code_names(config)))
    corpus = replace(plan(kept[0], trust), split=splits[0])
    evaluate_trained(run, corpus, machine, trust)


def _start_sweep(run: Run, name: str, experiment: Experiment) -> None:
    """Write the configs of the runs to come, so that the folder alone can be resumed."""
    members = {variant.folder: variant for variant in experiment.variants}
    configs = {folder: to_toml(variant.config) for folder, variant in members.items()}
    for folder, text in configs.items():
        if not Run(run.folder / folder).holds_work:
            write_text(run.folder / folder / "config.toml", text)
            keep_code(members[folder].config, run.folder / folder)
    sizes = {folder: len(text.encode()) for folder, text in configs.items()}
    if run.holds_work:
        run.update(config_bytes=sizes)
    else:
        choices = {folder: variant.choices for folder, variant in members.items()}
        ensembles = experiment.ensembles
        shown = {"rows": experiment.rows, "ensembles": ensembles, "ensemble": ensembles.get("")}
        about = {key: value for key, value in shown.items() if value}
        run.start(name=name, members=choices, config_bytes=sizes, **about)


def _single(run: Run, name: str, corpus: Corpus, machine: Machine, trust_code: bool) -> None:
    from spirit.recipes.evaluation import evaluate_trained
    from spirit.recipes.stages import Stages
    from spirit.recipes.unused import notice_unused_settings

    split = corpus.split = machine.processes.once(lambda: _start(run, name, corpus))
    sizes = ", ".join(f"{len(ids)} {part}" for part, ids in split.lists.items())
    official = "official" if split.official else "unofficial"
    log.info("Run folder: %s", run.folder)
    log.info("Split: %s (%s); videos: %s", split.name, official, sizes)
    notice_unused_settings(corpus.config)
    config = with_kept_code(corpus.config, run.folder)
    corpus, trust = corpus.under(config), _trust(config, trust_code)
    with needs.fetched(run, config, machine.processes):
        Stages(run, corpus, machine, trust).train()
    evaluate_trained(run, corpus, machine, trust)


def _start(run: Run, name: str, corpus: Corpus) -> Split:
    """Write what the run is trained under. Return its split, whose name tells of any repairs."""
    config = to_toml(corpus.config)
    if run.holds_work:
        check_same_dataset(run, corpus)
        record_resume(run, corpus)
        run.update(config=config)
    else:
        dataset = describe_dataset(corpus)
        for stray in run.folder.glob(run.state("*").name):
            stray.unlink()
        run.start(name=name, split=asdict(corpus.split), config=config, dataset=dataset)
    remove_partial(run.folder)
    write_text(run.folder / "config.toml", config)
    keep_code(corpus.config, run.folder)
    write_json(run.folder / "classes.json", run.about["dataset"]["classes"])
    return Split(**run.about["split"])


@contextmanager
def _noting_unreadable(run: Run, corpus: Corpus, whole: Run) -> Iterator[None]:
    """Record the videos at which a run stops, so that it may go on once they are mended.

    Args:
        whole: What the user resumes: the run, or its sweep.
    """
    try:
        yield
    except (LoaderError, InputError) as error:
        ids = corpus.videos_named_in(str(error))
        option = drop_option([*corpus.config.data.drop, *ids])
        if ids and not whole.holds_work:
            raise InputError(f"{error}\nMend {some(ids)}, or go on without: {option}") from None
        if not (whole.holds_work and (ids or isinstance(error, LoaderError))):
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
