"""The usual recipes, which a config without `[[stages]]` chooses among."""

from __future__ import annotations

from spirit.config.schema import Config, Stage
from spirit.recipes.fast import fast, is_fast
from spirit.tasks import task_named


def stages_of(config: Config) -> list[Stage]:
    """Return a config's `[[stages]]`, or else the usual ones."""
    if config.stages:
        return config.stages
    if is_fast(config):
        return fast(config)
    if config.distill.enabled or config.distill.teacher:
        return distilled(config)
    if not task_named(config.task).two_stage:
        return supervised()
    return adaptation(config) if config.train.init else two_stage(config)


def supervised() -> list[Stage]:
    return [Stage(name="train")]


def distilled(config: Config) -> list[Stage]:
    """SPIRIT-TS: a teacher, unless one is given, and then its student."""
    given, from_teacher = config.distill.teacher, config.distill.from_teacher
    student = Stage(name="student", objective="distillation", teachers=[str(given or "teacher")])
    if given:
        student.train = {"init": str(given)} if from_teacher else {}
        return [student]
    student.start = "teacher" if from_teacher else None
    return [Stage(name="teacher"), student]


def two_stage(config: Config, objective: str = "supervised") -> list[Stage]:
    """The phase paper: a clip classifier, and then a sequence model on its features."""
    classifier = Stage(name="classifier", objective=objective, reuse=objective != "none")
    if config.sequence.model == "none":
        return [classifier]
    return [classifier, Stage(name="sequence", objective="sequence", start="classifier")]


def adaptation(config: Config) -> list[Stage]:
    """Its Table 4: the run in `train.init`, at another hospital. Without stages it is kept."""
    objectives = {"frozen": "none", "finetune": "supervised", "unsupervised": "self-training"}
    method = config.adapt.method
    return [] if method == "none" else two_stage(config, objectives[method])
