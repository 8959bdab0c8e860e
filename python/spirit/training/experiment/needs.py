"""All that an experiment lacks, in one message: its dataset, files, packages and weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from spirit.config.schema import Config, Stage
from spirit.config.stages import stage_config
from spirit.config.sweeps import Variant
from spirit.data.origins import dataset_need
from spirit.errors import InputError, Lacking, Need
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.versions import extra_need

if TYPE_CHECKING:
    from spirit.models.downloads import Source
    from spirit.training.runtime.processes import Processes


class _Listed(Lacking):
    """Nothing else is lacking, so no server need be asked again."""


def require(variants: Sequence[Variant], out: Path | None = None) -> None:
    """Raise `Lacking` unless every run has, or can download, all that it needs. Imports torch."""
    if needs := [*_local_needs(variants, out), *_model_needs(variants, out)]:
        raise _Listed(*needs)


@contextmanager
def listing_all(variants: Callable[[], Sequence[Variant]], out: Path | None) -> Iterator[None]:
    """If the block stops at one missing thing, name all the others too.

    Any other mistake passes as it is, and so is reported without waiting for torch.
    """
    try:
        yield
    except _Listed:
        raise
    except InputError as error:
        try:
            listed = variants()
            local = list(_local_needs(listed, out))
        except InputError:
            raise error from None
        if isinstance(error, Lacking):
            found = list(error.needs)
        elif not local:
            raise
        elif any(need.subject in str(error) for need in local):
            found = []
        else:
            found = [Need("", str(error))]
        raise Lacking(*found, *local, *_model_needs(listed, out)) from None


@contextmanager
def fetched(run: Run, config: Config, processes: Processes) -> Iterator[None]:
    """Download a run's weights, and keep it to the revisions in its `run.json`."""
    from spirit.models.downloads import pinning

    with pinning(processes.once(lambda: _fetch(run, config))):
        yield


def _fetch(run: Run, config: Config) -> dict[str, str]:
    from spirit.models.downloads import pinning

    revisions = run.about.get("downloads", {})
    stages = _stages_to_do(config, run)
    sources = [s for stage in stages for ask in _PARTS for s in ask(config, stage)]
    with pinning(revisions):
        for source in dict.fromkeys(sources):
            with source.loading():
                revision = source.fetch()
            if revisions.setdefault(source.name, revision) != revision:
                raise InputError(
                    f"{source.name}: has changed since {run.folder} was started. Put back what it "
                    "was started on, or start a new run with another --out"
                )
    run.update(downloads=revisions)
    return revisions


def _unfinished(
    variants: Sequence[Variant], out: Path | None
) -> Iterator[tuple[Config, Run | None]]:
    for variant in variants:
        run = Run(out / variant.folder) if out else None
        if not (run and run.exists):
            yield variant.config, None
        elif not run.about["finished"]:
            yield variant.config, run


def _stages_to_do(config: Config, run: Run | None) -> list[Stage]:
    return [stage for stage in config.stages if not (run and run.has_done(stage.name))]


def _local_needs(variants: Sequence[Variant], out: Path | None) -> Iterator[Need]:
    for config, run in _unfinished(variants, out):
        data = config.data
        if not data.generate and not (data.root and data.root.exists()):
            yield dataset_need(data.root, data.format)
        for key, path in (("data.classes", data.classes), ("data.split_file", data.split_file)):
            if path and not path.is_file():
                yield Need(str(path), f"{path}: no such file; it is named in {key}.")
        if config.runtime.tensorboard and (
            need := extra_need("tensorboard", "runtime.tensorboard")
        ):
            yield need
        if config.model.backbone in ("i3d", "slowfast") and (
            need := extra_need("pytorchvideo", config.model.backbone)
        ):
            yield need
        names = [stage.name for stage in config.stages]
        for stage in _stages_to_do(config, run):
            models = {Path(name): "as a teacher" for name in stage.teachers if name not in names}
            if start := stage_config(config, stage).train.init:
                models[start] = "in train.init"
            for path, where in models.items():
                try:
                    weights_of(path)
                except InputError as error:
                    cure = f"It is named {where}: train that model first, or name another"
                    yield Need(str(path), str(error), (cure,))


def _model_needs(variants: Sequence[Variant], out: Path | None) -> Iterator[Need]:
    from spirit.models.downloads import pinning

    asked: set[str] = set()
    for config, run in _unfinished(variants, out):
        for stage in _stages_to_do(config, run):
            for ask in _PARTS:
                try:
                    sources = [s for s in ask(config, stage) if s.name not in asked]
                except InputError as error:
                    yield from getattr(error, "needs", [Need(str(error), str(error))])
                    continue
                asked.update(source.name for source in sources)
                with pinning(run.about.get("downloads", {}) if run else {}):
                    needs = [source.need() for source in sources]
                yield from filter(None, needs)


def _backbone(config: Config, stage: Stage) -> list[Source]:
    from spirit.models.backbones import backbone_sources

    settings = stage_config(config, stage)
    is_given = stage.start or settings.train.init or config.data.features
    return [] if is_given else backbone_sources(settings.model)


def _text_model(config: Config, stage: Stage) -> list[Source]:
    """A model that starts from another with the same text model takes its embeddings."""
    from spirit.models.create import head_of
    from spirit.models.text import text_source
    from spirit.training.objectives.base import objective_of

    def text_of(stage: Stage) -> str | None:
        head, options = head_of(stage_config(config, stage))
        return head.text_model(options)

    settings = stage_config(config, stage)
    if objective_of(stage).on_top or settings.train.init or not (text := text_of(stage)):
        return []
    if any(other.name == stage.start and text_of(other) == text for other in config.stages):
        return []
    return [text_source(text, settings.model.text_weights)]


_PARTS = (_backbone, _text_model)
