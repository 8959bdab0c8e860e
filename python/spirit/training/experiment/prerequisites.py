"""What a run starts from: its dataset, published weights and other runs' models.

All that is missing is reported in one message. What is there is recorded in `run.json`, so that a
resumed run starts from the same.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.config.schema import Config, Data, Stage, path_text
from spirit.config.stages import stage_config
from spirit.data.checks.missing import missing_dataset
from spirit.errors import InputError, MissingPrerequisites, Prerequisite
from spirit.models.pretrained.revisions import pinning
from spirit.storage.cache.notes import fingerprint
from spirit.storage.files import hub_name
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.versions import missing_extra
from spirit.training.experiment.plan import Plan, PlannedStage

if TYPE_CHECKING:
    from spirit.models.pretrained.downloads import Source


def missing_data(data: Data) -> Iterator[Prerequisite]:
    if not data.generate and not (data.root and data.root.exists()):
        yield missing_dataset(data.root, data.format)
    for key, path in (("data.classes", data.classes), ("data.split_file", data.split_file)):
        if path and not path.is_file():
            yield Prerequisite(str(path), f"{path}: no such file; it is named in {key}.")


def missing_files(plans: Sequence[Plan], out: Path | None = None) -> Iterator[Prerequisite]:
    """Yield the datasets, packages and trained models that are not there. It needs no torch."""
    for plan, run in _unfinished(plans, out):
        config = plan.config
        yield from missing_data(config.data)
        extras = {"tensorboard": "runtime.tensorboard"} if config.runtime.tensorboard else {}
        if config.model.backbone in ("i3d", "slowfast"):
            extras["pytorchvideo"] = config.model.backbone
        yield from filter(None, (missing_extra(*extra) for extra in extras.items()))
        for path, role in _trained_models(config, run).items():
            try:
                weights_of(path)
            except InputError as error:
                cure = f"It is named {role}"
                if not hub_name(path):
                    cure += ": train that model first, or name another"
                yield Prerequisite(str(path), str(error), (cure,))


def missing_weights(plans: Sequence[Plan], out: Path | None = None) -> Iterator[Prerequisite]:
    """Yield the published weights that are not here and cannot be downloaded. None is fetched."""
    asked: set[str] = set()
    for plan, run in _unfinished(plans, out):
        for stage in _stages_to_do(plan, run):
            for sources_of in (_backbone, partial(_text_model, plan)):
                try:
                    sources = [s for s in sources_of(stage) if s.name not in asked]
                except MissingPrerequisites as error:
                    yield from error.prerequisites
                    continue
                except InputError as error:
                    yield Prerequisite(str(error), str(error))
                    continue
                asked.update(source.name for source in sources)
                with pinning(run.about.get("downloads", {}) if run else {}):
                    prerequisites = [source.missing() for source in sources]
                yield from filter(None, prerequisites)


def fetch(run: Run, plan: Plan) -> dict[str, str]:
    """Download and record what the stages to come start from. Return the downloads' revisions."""
    downloads, models = run.about.get("downloads", {}), run.about.get("models", {})
    stages = _stages_to_do(plan, run)
    sources = [s for stage in stages for s in _backbone(stage) + _text_model(plan, stage)]
    with pinning(downloads):
        for source in dict.fromkeys(sources):
            with source.loading():
                _record(downloads, source.name, source.fetch(), run)
    for path in _trained_models(plan.config, run):
        weights = weights_of(path)
        # The Hub's cache keeps a file at snapshots/COMMIT/FILE.
        revision = weights.parent.name if hub_name(path) else f"xxh3:{fingerprint(weights)}"
        _record(models, path_text(path), revision, run)
    run.update(downloads=downloads, models=models)
    return downloads | _from_hub(models)


def pinning_models(folder: Path | None) -> AbstractContextManager[None]:
    """Keep each `hf://` model at one commit: that which the run in `folder` began with, if any."""
    runs = []
    if folder and (run := Run(folder)).holds_work:
        runs = [run, *(member for member, _ in run.members if member.exists)]
    recorded = {name: at for run in runs for name, at in run.about.get("models", {}).items()}
    return pinning(_from_hub(recorded))


def _from_hub(models: dict[str, str]) -> dict[str, str]:
    return {name: revision for name, revision in models.items() if hub_name(Path(name))}


def _record(revisions: dict[str, str], name: str, revision: str, run: Run) -> None:
    if revisions.setdefault(name, revision) != revision:
        raise InputError(
            f"{name}: has changed since {run.folder} was started. Put back what it was started "
            "on, or start a new run with another --out"
        )


def _unfinished(plans: Sequence[Plan], out: Path | None) -> Iterator[tuple[Plan, Run | None]]:
    for plan in plans:
        run = Run(out / plan.folder) if out else None
        if not (run and run.exists):
            yield plan, None
        elif not run.is_finished:
            yield plan, run


def _is_to_do(stage: Stage, run: Run | None) -> bool:
    return not (run and run.has_done(stage.name))


def _stages_to_do(plan: Plan, run: Run | None) -> list[PlannedStage]:
    return [stage for stage in plan.stages if _is_to_do(stage.definition, run)]


def _trained_models(config: Config, run: Run | None) -> dict[Path, str]:
    """Return the other runs that the stages to come start from or learn from, and their roles."""
    names = [stage.name for stage in config.stages]
    models: dict[Path, str] = {}
    for stage in config.stages:
        if _is_to_do(stage, run):
            models |= {Path(name): "as a teacher" for name in stage.teachers if name not in names}
            if init := stage_config(config, stage).train.init:
                models[init] = "in train.init"
    return models


def _backbone(stage: PlannedStage) -> list[Source]:
    from spirit.models.backbones import backbone_sources

    config = stage.config
    is_given = stage.definition.start or config.train.init or stage.objective.on_top
    return [] if is_given else backbone_sources(config.model)


def _text_model(plan: Plan, stage: PlannedStage) -> list[Source]:
    """A model that starts from another with the same text model takes its embeddings."""
    from spirit.models.create import head_of
    from spirit.models.pretrained.text import text_source

    def text_of(stage: PlannedStage) -> str | None:
        head, options = head_of(stage.config)
        return head.text_model(options)

    if stage.objective.on_top or stage.config.train.init or not (text := text_of(stage)):
        return []
    if any(
        other.name == stage.definition.start and text_of(other) == text for other in plan.stages
    ):
        return []
    return [text_source(text, stage.config.model.text_weights)]
