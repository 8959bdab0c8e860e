"""One run, from top to bottom: its folder is started, each stage is trained, and it is evaluated.

`launch.py` comes here once the run's plan has passed its checks.
`once` runs a function in the first process, and gives all processes its result. A stage that is
`on_top` trains a sequence model on the fixed model of the stage before it.
"""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path

from safetensors.torch import load_file

from spirit.config.code import code_names
from spirit.config.plugins.trust import using_own_code
from spirit.config.schema import Config
from spirit.data.corpus import Corpus
from spirit.data.splits import SEEN, Split, unused_split_keys
from spirit.errors import InputError, log
from spirit.models.pretrained.checkpoints import load_strictly
from spirit.models.pretrained.revisions import pinning
from spirit.models.weights import load_model, save_model, save_tensors
from spirit.storage.files import remove_partial, write_json, write_text
from spirit.storage.runs.code import copy_code, with_copied_code
from spirit.storage.runs.folder import VERSION, Run, weights_of
from spirit.storage.runs.provenance import check_same_dataset, describe_dataset, record_resume
from spirit.training.experiment import lineage, reuse
from spirit.training.experiment.evaluation import evaluate_trained
from spirit.training.experiment.plan import Plan, PlannedStage
from spirit.training.experiment.prerequisites import fetch
from spirit.training.loop import Loop
from spirit.training.objectives.base import Objective, StageContext
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.tuning import tune

_PURPOSES = {
    "train": "for training",
    "val": "for validation",
    "test": "for testing",
    SEEN: "for testing at the centres that it trains on",
}


def train_run(run: Run, name: str, plan: Plan, corpus: Corpus, machine: Machine) -> None:
    """Train the stages that are not done yet, and evaluate the last one's model."""
    once = machine.processes.once
    for notice in plan.notices():
        log.warning("%s", notice)
    corpus.split = once(lambda: start(run, name, plan, corpus))
    log.info("Run folder: %s", run.folder)
    log.info("%s", _describe(corpus.split))

    corpus = corpus.under(with_copied_code(plan.config, run.folder))
    with using_own_code(code_names(corpus.config)), pinning(once(lambda: fetch(run, plan))):
        for stage in plan.stages:
            if not once(partial(is_done, run, plan, stage)):
                train_stage(run, plan, stage, corpus, machine)
                once(partial(run.finish_stage, stage.name))
                machine.device.release()
        if machine.processes.is_writer:
            _remove_parts_of_the_result(run, plan)
        evaluate_trained(run, corpus, machine)


def _remove_parts_of_the_result(run: Run, plan: Plan) -> None:
    """The run's weights hold each sequence model, and the model beneath them."""
    for stage in plan.stages:
        if stage.objective.on_top:
            for name in (stage.definition.start, stage.name):
                (run.folder / f"{name}.safetensors").unlink(missing_ok=True)


def _describe(split: Split) -> str:
    sizes = ", ".join(f"{len(ids)} {_PURPOSES[part]}" for part, ids in split.lists.items())
    kind = "The benchmark's official split" if split.official else "Split"
    return f"Videos: {sizes}. {kind}: {split.name}"


def _unused_on(corpus: Corpus, config: Config) -> list[str]:
    """Return the keys that only this dataset leaves without effect."""
    # A resume compares `data.split_file` by its name, so that stays.
    unused = unused_split_keys(corpus.dataset, config.data)
    keys = [f"data.{key}" for key in unused if key != "split_file"]
    if config.train.select == "val" and not corpus.split.lists["val"]:
        keys.append("train.select")
    return keys


def start(run: Run, name: str, plan: Plan, corpus: Corpus) -> Split:
    """Write what the run is trained under. Return its split, whose name tells of any repairs."""
    config = plan.to_toml(leave_out=_unused_on(corpus, plan.config))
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
    copy_code(plan.config, run.folder)
    write_json(run.folder / "classes.json", run.about["dataset"]["classes"])
    # In a run of an earlier release, the last stage's best weights may be under the stage's name.
    last = plan.stages[-1]
    best = run.folder / f"{last.name}.safetensors"
    if best.exists() and not last.objective.on_top:
        best.replace(run.weights)
    return Split(**run.about["split"])


def is_done(run: Run, plan: Plan, stage: PlannedStage) -> bool:
    return run.has_done(stage.name) and (run.weights.exists() or stage is not plan.stages[-1])


def weights_file(run: Run, plan: Plan, name: str) -> Path:
    """Return the weights file of a stage, or of another run that is named by its path."""
    names = [stage.name for stage in plan.stages]
    if name not in names:
        return weights_of(Path(name))
    return run.weights if name == names[-1] else run.folder / f"{name}.safetensors"


def train_stage(
    run: Run, plan: Plan, planned: PlannedStage, corpus: Corpus, machine: Machine
) -> None:
    """Build a stage's model, train it by its objective, and save the selected epoch's weights."""
    once, place = machine.processes.once, machine.device.place
    config, kind = with_copied_code(planned.config, run.folder), planned.objective
    (stage,) = config.stages
    corpus, path = corpus.under(config), weights_file(run, plan, stage.name)
    origin = stage.start or config.train.init
    earlier = weights_file(run, plan, str(origin)) if origin else None
    taught_by = [weights_file(run, plan, teacher) for teacher in stage.teachers]

    key = reuse.stage_key(stage, corpus, [earlier, *taught_by], machine) if stage.reuse else None
    if key and once(lambda: reuse.restore(key, path, run, stage.name)):
        for row in run.stage_log(stage.name):
            machine.report(row)
        return

    # The models come first, so that missing weights are found before any video is read.
    teachers = [machine.device.load(load_model(teacher)) for teacher in taught_by]
    model = machine.device.load(kind.create_model(corpus, load_model(earlier) if earlier else None))
    if kind.learns_from_clips:
        corpus.open_all()
    before = lineage.checksums(model)
    objective = kind(StageContext(stage, model, teachers, corpus, machine))
    model.card.lineage = lineage.stage_lineage(objective, before, earlier, taught_by, corpus, run)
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
        once(lambda: reuse.store(key, path, run, stage.name))


def fit(objective: Objective, run: Run, path: Path) -> None:
    """Run the training loop, if there is anything to learn by steps, and save the best model."""
    model, module, once = objective.model, objective.module, objective.machine.processes.once
    if not (objective.steps and any(p.requires_grad for p in module.parameters())):
        once(lambda: save_model(model, path))
    elif not objective.on_top:
        Loop(objective, run).fit(save_best=lambda: save_model(model, path))
    else:
        # Only the new module is saved at each better epoch, since the rest may be large.
        best = run.folder / f"{objective.name}.safetensors"
        Loop(objective, run).fit(save_best=lambda: save_tensors(module, model.card, best))
        load_strictly(module, load_file(best), best)
        once(lambda: save_model(model, path))
