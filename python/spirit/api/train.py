"""One run, or a sweep of them, from a config to evaluated weights."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.config.settings import Variant, load, locate, to_toml
from spirit.datasets.classes import to_lists
from spirit.datasets.corpus import Corpus
from spirit.errors import InputError, log
from spirit.files import remove_partial, write_json, write_text
from spirit.models.sources import check_sources
from spirit.recipes.plan import inherit, plan
from spirit.runs.folder import Run, latest, new_folder
from spirit.runs.resume import is_finished, member_name, owning

if TYPE_CHECKING:
    from spirit.machine import Machine


def train(source: str, overrides: Sequence[str], out: Path | None, resume: bool) -> Run:
    """Train a config, or go on with a run folder. Return the finished run."""
    if (given := Run(Path(source).expanduser())).exists:
        if not resume or out:
            raise InputError(
                f"{source}: is a run; continue it with --resume alone, or name a config"
            )
        name, out, variants = given.about["name"], given.folder, _stored(given, overrides)
    else:
        name, variants = locate(source).stem, load(source, overrides)
    if resume and not out:
        if not (last := latest(name)):
            raise InputError(
                f"there is no run of {name} to resume here; name its folder with --out"
            )
        out = last.folder
    if out and is_finished(Run(out), variants, resume):
        return Run(out)
    first = plan(variants[0].config)
    for variant in variants:
        check_sources(variant.config)
    if first.config.task == "triplets":
        first.open_all()

    # Only now is torch imported, which takes seconds.
    from spirit.devices import Device
    from spirit.machine import Machine
    from spirit.processes import joining

    device = Device.choose(first.config.runtime)
    with joining(device) as processes:
        is_new = not out
        run = Run(out or processes.once(lambda: new_folder(name)))
        machine = Machine(first.config.runtime, device, processes)
        with owning(run, processes.is_writer):
            # Again, now under the lock: packing may have given another process hours.
            if processes.once(lambda: is_finished(run, variants, resume)):
                return run
            try:
                if variants[0].choices:
                    _sweep(run, name, variants, machine)
                else:
                    _single(run, name, first, machine)
            except InputError:
                # A folder that was made for this attempt would only hide the latest real run.
                if is_new and processes.is_writer and not run.holds_work:
                    shutil.rmtree(run.folder)
                raise
    return run


def _stored(run: Run, overrides: Sequence[str]) -> list[Variant]:
    members = run.members or [(run, {})]
    return [
        Variant(load(str(member.folder / "config.toml"), overrides)[0].config, choices)
        for member, choices in members
    ]


def _sweep(run: Run, name: str, variants: Sequence[Variant], machine: Machine) -> None:
    members = {member_name(variant): variant for variant in variants}
    if len(members) < len(variants):
        raise InputError("the sweep lists a value twice, or two that differ in punctuation alone")

    def start() -> None:
        if run.holds_work:
            return
        for folder, variant in members.items():
            write_text(run.folder / folder / "config.toml", to_toml(inherit(variant.config)))
        run.start(name=name, members={key: own.choices for key, own in members.items()})

    machine.processes.once(start)
    for k, (folder, variant) in enumerate(members.items(), 1):
        member = Run(run.folder / folder)
        if not (member.exists and member.about["finished"]):
            log.info("Run %d of %d: %s", k, len(members), folder)
            _single(
                member,
                f"{name}/{folder}",
                plan(variant.config),
                machine.under(variant.config.runtime),
            )
    machine.processes.once(lambda: run.update(finished=True))


def _single(run: Run, name: str, corpus: Corpus, machine: Machine) -> None:
    from spirit.recipes.evaluation import evaluate_trained
    from spirit.recipes.phases import train_phases
    from spirit.recipes.stages import Stages
    from spirit.recipes.triplets import train_triplets

    config, split = corpus.config, corpus.split
    machine.processes.once(lambda: _start(run, name, corpus))
    sizes = ", ".join(f"{len(ids)} {part}" for part, ids in split.lists.items())
    log.info("Run folder: %s", run.folder)
    log.info("Split: %s (%sofficial); videos: %s", split.name, "un" * (not split.official), sizes)
    stages = Stages(run, corpus, machine)
    if config.task == "triplets":
        corpus.open_all()
        train_triplets(stages)
    else:
        train_phases(stages)
    part = next((part for part in ("test", "val") if split.lists[part]), None)
    if part:
        evaluate_trained(stages, part)
    machine.processes.once(lambda: run.update(finished=True, evaluated=part))


def _start(run: Run, name: str, corpus: Corpus) -> None:
    config, split = corpus.config, asdict(corpus.split)
    remove_partial(run.folder)
    if not run.holds_work:
        for stray in run.folder.glob(run.state("*").name):
            stray.unlink()
        run.start(name=name, split=split)
    elif run.about["split"]["lists"] != split["lists"]:
        raise InputError(f"{run.folder}: the dataset's videos have changed since, and so its split")
    write_text(run.folder / "config.toml", to_toml(config))
    write_json(run.folder / "classes.json", to_lists(corpus.dataset.classes))
