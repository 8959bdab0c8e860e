"""A run's training from start to end: each stage builds a model, trains it, and keeps it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file

from spirit.config.options import parse_options
from spirit.config.schema import Config, Stage, Train
from spirit.config.stages import stage_config
from spirit.datasets.corpus import Corpus
from spirit.errors import log
from spirit.machine import Machine
from spirit.models.create import create_model
from spirit.models.foreign import load_strictly
from spirit.models.recogniser import Recogniser
from spirit.models.weights import load_model, save_model, save_tensors
from spirit.recipes.fast import is_fast
from spirit.recipes.reuse import stage_key
from spirit.recipes.usual import stages_of
from spirit.registries import OBJECTIVES
from spirit.runs.classifiers import keep_classifier, reuse_classifier
from spirit.runs.folder import Run, weights_of
from spirit.training.loop import Loop
from spirit.training.objective import Objective, StageContext
from spirit.training.optimiser import Optimisation, backbone_rates
from spirit.training.tuning import tune
from spirit.trust import Trust

SEQUENCE_WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Stages:
    """Trains a run's stages in order, and passes over those that are done.

    The last stage's model is the run's `weights.safetensors`; any other's is `NAME.safetensors`.
    """

    run: Run
    corpus: Corpus
    machine: Machine
    trust: Trust

    @property
    def config(self) -> Config:
        return self.corpus.config

    def train(self) -> None:
        stages = stages_of(self.config)
        if not stages:
            self._keep_starting_model()
        elif stages[-1].name == "classifier":
            self._adopt_released_classifier()
        for stage in stages:
            corpus = self.corpus.under(stage_config(self.config, stage))
            if stage.objective == "sequence":
                self._train_sequence_model(stage, corpus)
            elif not self._is_done(stage.name):
                self._train_frame_model(stage, corpus)
                self._finish(stage.name)
            self.machine.device.release()

    def _train_frame_model(self, stage: Stage, corpus: Corpus) -> None:
        """Train a backbone and its head, and keep the selected epoch's weights."""
        config, once, path = corpus.config, self.machine.processes.once, self._weights(stage.name)
        start = self._weights(stage.start) if stage.start else config.train.init
        teachers = [self._weights(teacher) for teacher in stage.teachers]
        key = stage_key(stage, corpus, [start, *teachers], self.machine) if stage.reuse else None
        if key and once(lambda: reuse_classifier(key, path, self.run, stage.name)):
            return
        if stage.objective == "none":
            untrained = self._create(corpus, start)
            once(lambda: save_model(untrained, path))
            return

        corpus.open_all()
        loaded = [self.load(teacher) for teacher in teachers]
        model = self._create(corpus, start)
        objective = self._objective(stage, corpus, model, loaded)
        trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
        where = f"{self.machine.device.place.type} in {self.machine.device.precision}"
        log.info("%s: %.2f M trainable parameters, on %s", stage.name, trainable / 1e6, where)
        tune(model, self.machine)
        if is_fast(self.config):
            model.head.reorder_for_speed()
        rates = backbone_rates(model.backbone, config.train.backbone_lr)
        self._fit(
            objective,
            Optimisation(stage.name, config.train, rates),
            lambda: save_model(model, path),
        )
        # Videos that were not packed after all gave other frames than the key says.
        if key and all(r.quality == config.cache.quality for r in corpus.recordings("train")):
            once(lambda: keep_classifier(key, path, self.run, stage.name))

    def _train_sequence_model(self, stage: Stage, corpus: Corpus) -> None:
        """Train a model over whole videos on the fixed features of `stage.start`, and join them."""
        config, settings, once = corpus.config, corpus.config.sequence, self.machine.processes.once
        assert stage.start
        # Only the sequence model is saved at each better epoch, since the rest may be large.
        start, selected = self._weights(stage.start), self.run.folder / f"{stage.name}.safetensors"
        if not once(self.run.weights.exists):
            model = self.load(start)
            model.card = model.card.model_copy(
                update={"stride": settings.stride or model.card.stride}
            )
            torch.manual_seed(config.train.seed)
            sequence = model.attach_sequence(settings.model, settings.options)
            sequence.to(self.machine.device.place)
            if not self._is_done(stage.name):
                train = Train(
                    epochs=settings.epochs,
                    seed=config.train.seed,
                    lr=settings.lr,
                    weight_decay=SEQUENCE_WEIGHT_DECAY,
                    select=settings.select or config.train.select,
                )
                self._fit(
                    self._objective(stage, corpus, model, []),
                    Optimisation(stage.name, train),
                    lambda: save_tensors(sequence, model.card, selected),
                )
                self._finish(stage.name)
            load_strictly(sequence, load_file(selected), selected)
            once(lambda: save_model(model, self.run.weights))
        if self.machine.processes.is_writer:
            start.unlink(missing_ok=True)
            selected.unlink(missing_ok=True)

    def _keep_starting_model(self) -> None:
        assert self.config.train.init
        if not self._is_done("assembly"):
            model = self.load(self.config.train.init)
            self.machine.processes.once(lambda: save_model(model, self.run.weights))
            self._finish("assembly")

    def _adopt_released_classifier(self) -> None:
        """Without a sequence model, release 0.1 kept the best weights here until its end."""
        kept = self.run.folder / "classifier.safetensors"
        self.machine.processes.once(lambda: kept.exists() and kept.replace(self.run.weights))

    def load(self, path: Path) -> Recogniser:
        return load_model(weights_of(path), self.trust).to(self.machine.device.place)

    def _weights(self, name: str) -> Path:
        """Return the weights file of a stage, or of a run that is named by its path."""
        names = [stage.name for stage in stages_of(self.config)]
        if name not in names:
            return weights_of(Path(name))
        return self.run.weights if name == names[-1] else self.run.folder / f"{name}.safetensors"

    def _create(self, corpus: Corpus, start: Path | None) -> Recogniser:
        """Make a stage's model, from published weights or from those in `start`."""
        earlier = load_model(weights_of(start), self.trust) if start else None
        model = create_model(corpus.config, corpus.dataset.classes, earlier)
        videos = corpus.videos("train")
        clock = videos[0].clock
        about = {
            "numbering": (clock.rate.numerator, clock.rate.denominator, clock.origin),
            "train_counts": model.task.counts(videos, model.card.classes).tolist(),
        }
        model.card = model.card.model_copy(update=about)
        return model.to(self.machine.device.place)

    def _objective(
        self, stage: Stage, corpus: Corpus, model: Recogniser, teachers: list[Recogniser]
    ) -> Objective:
        kind = OBJECTIVES.find(stage.objective)
        options = parse_options(kind.Options, stage.options, f"stages.{stage.name}.options")
        return kind.for_stage(
            StageContext(model, teachers, options, corpus, self.machine, self.trust)
        )

    def _fit(
        self, objective: Objective, optimisation: Optimisation, keep: Callable[[], None]
    ) -> None:
        if any(parameter.requires_grad for parameter in objective.module.parameters()):
            Loop(objective, optimisation, self.run, self.machine).fit(keep)
        else:
            self.machine.processes.once(keep)

    def _finish(self, stage: str) -> None:
        self.machine.processes.once(lambda: self.run.finish_stage(stage))

    def _is_done(self, stage: str) -> bool:
        return self.machine.processes.once(lambda: self.run.has_done(stage))
