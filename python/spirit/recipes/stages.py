"""What the stages of both tasks share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from spirit.config.schema import Config
from spirit.datasets.checks import class_counts
from spirit.datasets.corpus import Corpus
from spirit.errors import log
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.models.weights import create_model, load_model, save_model
from spirit.runs.folder import Run, weights_of
from spirit.training.loop import Loop
from spirit.training.objective import Objective
from spirit.training.optimiser import Recipe, backbone_rates
from spirit.training.tuning import tune


@dataclass(frozen=True)
class Stages:
    run: Run
    corpus: Corpus
    machine: Machine

    @property
    def config(self) -> Config:
        return self.corpus.config

    def load(self, path: Path) -> Recogniser:
        return load_model(weights_of(path)).to(self.machine.device.place)

    def create(self, start: Path | None) -> Recogniser:
        """Make the config's model, from published weights or from those of a run."""
        dataset, videos = self.corpus.dataset, self.corpus.videos("train")
        earlier = load_model(weights_of(start)) if start else None
        model = create_model(self.config, dataset.classes, earlier)
        clock = videos[0].clock
        about = {
            "numbering": (clock.rate.numerator, clock.rate.denominator, clock.origin),
            "train_counts": class_counts(dataset, videos, self.config.task).tolist(),
        }
        model.card = model.card.model_copy(update=about)
        return model.to(self.machine.device.place)

    def fit_model(self, stage: str, model: Recogniser, task: Objective, path: Path) -> None:
        """Train a model that sees frames, keeping its best weights in `path`."""
        trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
        device = self.machine.device
        where = f"{device.place.type} in {device.precision}"
        log.info("%s: %.2f M trainable parameters, on %s", stage, trainable / 1e6, where)
        tune(model, self.machine)
        rates = backbone_rates(model.backbone, self.config.train.backbone_lr)
        self.fit(task, Recipe(stage, self.config.train, rates), lambda: save_model(model, path))

    def fit(self, task: Objective, recipe: Recipe, keep: Callable[[], None]) -> None:
        Loop(task, recipe, self.run, self.machine).fit(keep)
        self.finish(recipe.stage)

    def finish(self, stage: str) -> None:
        self.machine.processes.once(lambda: self.run.finish_stage(stage))

    def is_done(self, stage: str) -> bool:
        return self.machine.processes.once(lambda: self.run.has_done(stage))
