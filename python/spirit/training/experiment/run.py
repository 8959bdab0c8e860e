"""One run, from top to bottom: its folder is started, each stage is trained, and it is evaluated.

`launch.py` comes here once a config has passed its checks. Its short keys are stages by then.
`once` runs a function in the first process, and gives all processes its result. A stage that is
`on_top` trains a sequence model on the fixed model of the stage before it.
"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_file

from spirit.config.code import code_names
from spirit.config.plugins.trust import using_own_code
from spirit.config.schema import Config, Stage
from spirit.config.settings import to_toml
from spirit.config.stages import stage_config
from spirit.data.corpus import Corpus
from spirit.data.splits import Split
from spirit.errors import InputError, log
from spirit.models.foreign import load_strictly
from spirit.models.weights import load_model, save_model, save_tensors
from spirit.storage.files import remove_partial, write_json, write_text
from spirit.storage.runs.code import keep_code, with_kept_code
from spirit.storage.runs.folder import VERSION, Run, weights_of
from spirit.storage.runs.provenance import check_same_dataset, describe_dataset, record_resume
from spirit.training.experiment import needs, reuse
from spirit.training.experiment.evaluation import evaluate_trained
from spirit.training.loop import Loop
from spirit.training.objectives.base import Objective, StageContext, objective_of
from spirit.training.runtime.machine import Machine
from spirit.training.tuning import tune


def train_run(run: Run, name: str, corpus: Corpus, machine: Machine) -> None:
    """Train the stages that are not done yet, and evaluate the last one's model."""
    split = corpus.split = machine.processes.once(lambda: start(run, name, corpus))
    sizes = ", ".join(f"{len(ids)} {part}" for part, ids in split.lists.items())
    official = "official" if split.official else "unofficial"
    log.info("Run folder: %s", run.folder)
    log.info("Split: %s (%s); videos: %s", split.name, official, sizes)

    config = with_kept_code(corpus.config, run.folder)
    corpus = corpus.under(config)
    with using_own_code(code_names(config)):
        _train_stages(run, corpus, machine)
        evaluate_trained(run, corpus, machine)


def _train_stages(run: Run, corpus: Corpus, machine: Machine) -> None:
    config = corpus.config
    with needs.fetched(run, config, machine.processes):
        for stage in config.stages:
            if not machine.processes.once(lambda: is_done(run, config, stage)):  # noqa: B023
                train_stage(run, stage, corpus, machine)
                machine.processes.once(lambda: run.finish_stage(stage.name))  # noqa: B023
                machine.device.release()
    if machine.processes.is_writer and objective_of(last := config.stages[-1]).on_top:
        # The run's weights hold both of these.
        for stage_name in (last.start, last.name):
            (run.folder / f"{stage_name}.safetensors").unlink(missing_ok=True)


def start(run: Run, name: str, corpus: Corpus) -> Split:
    """Write what the run is trained under. Return its split, whose name tells of any repairs."""
    config = to_toml(corpus.config)
    if run.holds_work:
        check_same_dataset(run, corpus)
        record_resume(run, corpus)
        run.update(config=config, version=VERSION)
    else:
        dataset = describe_dataset(corpus)
        for stray in run.folder.glob(run.state("*").name):
            stray.unlink()
        run.start(name=name, split=asdict(corpus.split), config=config, dataset=dataset)
    remove_partial(run.folder)
    write_text(run.folder / "config.toml", config)
    keep_code(corpus.config, run.folder)
    write_json(run.folder / "classes.json", run.about["dataset"]["classes"])
    # A stored run may have kept its last stage's best weights under that stage's name.
    last = corpus.config.stages[-1]
    if (kept := run.folder / f"{last.name}.safetensors").exists() and not objective_of(last).on_top:
        kept.replace(run.weights)
    return Split(**run.about["split"])


def is_done(run: Run, config: Config, stage: Stage) -> bool:
    is_last = stage.name == config.stages[-1].name
    return run.has_done(stage.name) and (run.weights.exists() or not is_last)


def weights_file(run: Run, config: Config, name: str) -> Path:
    """Return the weights file of a stage, or of another run that is named by its path."""
    names = [stage.name for stage in config.stages]
    if name not in names:
        return weights_of(Path(name))
    return run.weights if name == names[-1] else run.folder / f"{name}.safetensors"


def train_stage(run: Run, stage: Stage, corpus: Corpus, machine: Machine) -> None:
    """Build a stage's model, train it by its objective, and keep the selected epoch's weights."""
    whole, once, place = corpus.config, machine.processes.once, machine.device.place
    config, kind = stage_config(whole, stage), objective_of(stage)
    corpus, path = corpus.under(config), weights_file(run, whole, stage.name)
    origin = stage.start or config.train.init
    earlier = weights_file(run, whole, str(origin)) if origin else None
    taught_by = [weights_file(run, whole, teacher) for teacher in stage.teachers]

    key = reuse.stage_key(stage, corpus, [earlier, *taught_by], machine) if stage.reuse else None
    if key and once(lambda: reuse.take(key, path, run, stage.name)):
        for row in run.stage_log(stage.name):
            machine.report(row)
        return

    # The models come first, so that missing weights are found before any video is read.
    teachers = [machine.device.load(load_model(teacher)) for teacher in taught_by]
    model = machine.device.load(kind.create_model(corpus, load_model(earlier) if earlier else None))
    if kind.learns_from_clips:
        corpus.open_all()
    objective = kind(StageContext(stage, model, teachers, corpus, machine))
    if kind.learns_from_clips and not objective.steps:
        raise InputError(f"{stage.objective}: must set self.steps, its updates in each epoch")
    if kind.learns_from_clips:
        trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
        where = f"{place.type} in {machine.device.precision}"
        log.info("%s: %.2f M trainable parameters, on %s", stage.name, trainable / 1e6, where)
        tune(model, machine)
        if config.train.reorder_attention:
            model.head.reorder_for_speed()
    fit(objective, run, path)

    # Videos that were not packed after all gave other frames than the key says.
    if key and all(r.quality == config.cache.quality for r in corpus.recordings("train")):
        once(lambda: reuse.keep(key, path, run, stage.name))


def fit(objective: Objective, run: Run, path: Path) -> None:
    """Run the training loop, if there is anything to learn by steps, and save the best model."""
    model, module, once = objective.model, objective.module, objective.machine.processes.once
    if not (objective.steps and any(p.requires_grad for p in module.parameters())):
        once(lambda: save_model(model, path))
    elif not objective.on_top:
        Loop(objective, run).fit(keep=lambda: save_model(model, path))
    else:
        # Only the new module is saved at each better epoch, since the rest may be large.
        best = run.folder / f"{objective.name}.safetensors"
        Loop(objective, run).fit(keep=lambda: save_tensors(module, model.card, best))
        load_strictly(module, load_file(best), best)
        once(lambda: save_model(model, path))
