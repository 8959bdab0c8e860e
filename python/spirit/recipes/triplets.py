"""The stages of a triplet run: supervised, and then distilled if the config says so."""

from __future__ import annotations

from pathlib import Path

from spirit.recipes.stages import Stages
from spirit.training.distillation import Distillation
from spirit.training.supervised import Supervised
from spirit.training.tuning import tune


def train_triplets(stages: Stages) -> None:
    distill, run = stages.config.distill, stages.run
    if not (distill.enabled or distill.teacher):
        _supervised(stages, "train", run.weights)
        return
    teacher = distill.teacher or run.folder / "teacher.safetensors"
    if not distill.teacher:
        _supervised(stages, "teacher", teacher)
    _distilled(stages, teacher)


def _supervised(stages: Stages, stage: str, path: Path) -> None:
    if not stages.is_done(stage):
        model = stages.create(stages.config.train.init)
        train, val = map(stages.corpus.recordings, ("train", "val"))
        stages.fit_model(
            stage, model, Supervised(model, train, val, stages.config, stages.machine), path
        )


def _distilled(stages: Stages, path: Path) -> None:
    if not stages.is_done("student"):
        config, teacher = stages.config, stages.load(path)
        student = stages.create(path if config.distill.from_teacher else config.train.init)
        train, val = map(stages.corpus.recordings, ("train", "val"))
        task = Distillation(student, teacher, train, val, config, stages.machine)
        tune(teacher, stages.machine)
        stages.fit_model("student", student, task, stages.run.weights)
