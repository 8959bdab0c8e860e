"""One run, or a sweep of them, from a config to evaluated weights."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.cache.usage import session
from spirit.config.code import code_names, with_code
from spirit.config.schema import Config
from spirit.config.settings import (
    Overrides,
    Variant,
    load,
    locate,
    overlay,
    parse_overrides,
    to_toml,
    validate,
)
from spirit.datasets.corpus import Corpus, drop_option
from spirit.datasets.splits import Split
from spirit.errors import InputError, log, show_notices, some
from spirit.files import remove_partial, write_json, write_text
from spirit.loader import LoaderError
from spirit.plugins import is_code
from spirit.recipes.inherit import inherit
from spirit.recipes.plan import plan
from spirit.runs.code import keep_code, with_kept_code
from spirit.runs.folder import Run, latest, new_folder
from spirit.runs.provenance import (
    check_same_dataset,
    describe_dataset,
    note_unreadable,
    record_resume,
    unreadable,
)
from spirit.runs.resume import check_resumable, is_finished, member_name, owning
from spirit.runs.trained import Location, TrainedRun
from spirit.trust import Trust

if TYPE_CHECKING:
    from spirit.machine import Machine


def train(
    config: Location,
    overrides: Overrides | None = None,
    *,
    out: Location | None = None,
    resume: bool = False,
    trust_code: bool = False,
) -> TrainedRun:
    """Train a config, and evaluate it on its held-out videos.

    Args:
        config: A TOML file, the name of a shipped config or, with `resume`, a run folder.
        overrides: Settings on top of it, as in `{"train.epochs": 1}`.
        out: The run folder; by default a new one in `runs/`.
        resume: Go on with the run in `out`, or else with this config's latest.
        trust_code: Run the user's code that a stored run names: the one that is resumed by its
            folder, the one in `train.init`, or a teacher.

    Raises:
        InputError: A setting or a file is wrong. The message gives the cause and the cure.
    """
    show_notices()
    folder = Path(out).expanduser() if out else None
    if (given := Run(Path(config).expanduser())).exists:
        if not resume or folder:
            raise InputError(
                f"{given.folder}: is a run; continue it with --resume alone, or name a config"
            )
        name, folder = given.about["name"], given.folder
        variants = _stored(given, overrides or {}, trust_code)
    else:
        path = locate(os.fspath(config))
        name, variants = path.stem, load(str(path), overrides or {})
        if Run(path.parent).exists:
            variants = [_with_stored_code(v, path, overrides or {}, trust_code) for v in variants]
    variants = [
        Variant(inherit(variant.config, _trust(variant.config, trust_code)), variant.choices)
        for variant in variants
    ]
    run = _train_or_resume(name, variants, folder, resume, trust_code)
    kept = [with_kept_code(v.config, run.folder / member_name(v)) for v in variants]
    return TrainedRun(run.folder, tuple(name for config in kept for name in code_names(config)))


def _trust(config: Config, trust_code: bool) -> Trust:
    return Trust(trust_code, code_names(config))


def _train_or_resume(
    name: str, variants: Sequence[Variant], out: Path | None, resume: bool, trust_code: bool
) -> Run:
    if resume and not out:
        if not (last := latest(name)):
            raise InputError(
                f"there is no run of {name} to resume here; name its folder with --out"
            )
        out = last.folder
    if out:
        check_resumable(Run(out), variants, resume)
        if is_finished(Run(out)):
            log.info("%s: is finished already", out)
            return Run(out)
    with session.running(variants[0].config.cache.budget_gb):
        return _train(name, variants, out, resume, trust_code)


def _train(
    name: str, variants: Sequence[Variant], out: Path | None, resume: bool, trust_code: bool
) -> Run:
    first = plan(variants[0].config, _trust(variants[0].config, trust_code))
    if out:
        _check_datasets(Run(out), variants, first, trust_code)

    # Only now is torch imported, which takes seconds.
    from spirit.devices import Device
    from spirit.machine import Machine
    from spirit.processes import joining
    from spirit.recipes.parts import check_memory, check_parts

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
                    _sweep(run, name, variants, machine, trust_code)
                else:
                    with _noting_unreadable(run, first, run):
                        _single(run, name, first, machine, trust_code)
            except InputError:
                # A folder that was made for this attempt would only hide the latest real run.
                if not out and processes.is_writer and not run.holds_work:
                    shutil.rmtree(run.folder)
                raise
    return run


def _stored(run: Run, overrides: Overrides, trust_code: bool) -> list[Variant]:
    """Return the configs in a run's folder, with `--set` on top."""
    given = parse_overrides(overrides)
    sizes = run.about.get("config_bytes", {})
    variants = []
    for member, choices in run.members or [(run, {})]:
        path = member.folder / "config.toml"
        # A cut-off config can still be valid, with defaults in place of what it has lost.
        if not member.exists and path.stat().st_size < sizes.get(member.folder.name, 0):
            raise InputError(
                f"{path}: is cut off. Resume by naming the sweep's config, with --out {run.folder}"
            )
        variant = Variant(validate(overlay(member.settings, given), path), choices)
        variants.append(_with_stored_code(variant, path, overrides, trust_code))
    return variants


def _with_stored_code(
    variant: Variant, path: Path, overrides: Overrides, trust_code: bool
) -> Variant:
    """Find the code that a run's `config.toml` names, which need not be this user's."""
    given = [value for value in parse_overrides(overrides).values() if isinstance(value, str)]
    trust = Trust(trust_code, tuple(filter(is_code, given)))
    return Variant(
        with_code(variant.config, lambda name: trust.locate(name, path)), variant.choices
    )


def _check_datasets(run: Run, variants: Sequence[Variant], first: Corpus, trust_code: bool) -> None:
    """Compare the dataset with what every started run saw, so that no sweep mixes two."""
    members = [(Run(run.folder / member_name(variant)), variant.config) for variant in variants]
    started = [(member, config) for member, config in members if member.holds_work]
    mended: set[str] = set()
    for member, _ in started:
        mended.update(unreadable(member), member.repairs.get("mended", []))
    planned, corpus = variants[0].config, first
    for member, config in started:
        if (config.data, config.train.init) != (planned.data, planned.train.init):
            planned, corpus = config, plan(config, _trust(config, trust_code))
        check_same_dataset(member, corpus, mended if is_finished(member) else ())


def _sweep(
    run: Run, name: str, variants: Sequence[Variant], machine: Machine, trust_code: bool
) -> None:
    members = {member_name(variant): variant for variant in variants}
    if len(members) < len(variants):
        raise InputError("the sweep lists a value twice, or two that differ in punctuation alone")
    machine.processes.once(lambda: _start_sweep(run, name, members))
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
    machine.processes.once(lambda: run.update(finished=True))


def _start_sweep(run: Run, name: str, members: dict[str, Variant]) -> None:
    """Write the configs of the runs to come, so that the folder alone can be resumed."""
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
        run.start(name=name, members=choices, config_bytes=sizes)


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
    stages = Stages(run, corpus.under(config), machine, _trust(config, trust_code))
    stages.train()
    part = next((part for part in ("test", "val") if split.lists[part]), None)
    if part:
        evaluate_trained(stages, part)
    machine.processes.once(lambda: run.update(finished=True, evaluated=part))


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
