"""Which sequence model each track gets in the usual recipes."""

from __future__ import annotations

import re
from typing import Any

from spirit.config.plugins.registries import FITTED_SEQUENCE_MODELS, HIDDEN_MARKOV_MODELS
from spirit.config.schema import Config
from spirit.evaluation.tasks import Task, task_named
from spirit.evaluation.tasks.tracks import Tracks

# The models that learn too slowly at the default of `sequence.lr`, and their own default.
LEARNING_RATES = {"ms-tcn-offline": 3e-3}


def sequence_stages(config: Config, start: str | None) -> list[dict[str, Any]]:
    """Return a stage for each track that gets a sequence model. Each starts from the one before."""
    stages = []
    for place, task in enumerate(Tracks.of(config).tasks):
        model = _model_for(config, task, is_first=place == 0)
        if model is None:
            continue
        stage: dict[str, Any] = {"name": "sequence", "objective": "sequence"}
        if place > 0:
            stage |= {"name": _stage_name(task.track, place), "options": {"track": task.track}}
        if start:
            stage["start"] = start
        if model != config.sequence.model:
            stage["sequence"] = {"model": model}
        elif model in LEARNING_RATES and "lr" not in config.sequence.model_fields_set:
            stage["sequence"] = {"lr": LEARNING_RATES[model]}
        stages.append(stage)
        start = stage["name"]
    return stages


def features_are_fixed(config: Config) -> bool:
    """Whether sequence models predict every track, so that training the head changes nothing."""
    head, model = task_named(config.task).head_for(config.model.head), config.sequence.model
    if config.model.frozen_blocks != "all" or model in ("none", "blend"):
        return False
    if not any(task.is_exclusive for task in Tracks.of(config).tasks):
        return False
    # The paper's models are set beside their clip classifier, so that is still trained.
    return head == "instruments" or (head == "clip" and model in FITTED_SEQUENCE_MODELS)


def _model_for(config: Config, task: Task, is_first: bool) -> str | None:
    model, tracks = config.sequence.model, Tracks.of(config)
    is_distilled = config.distill.enabled or config.distill.teacher
    if config.data.features and is_first and (model == "none" or not tracks.further):
        # There is nothing else to train, so the stage reports any model that cannot serve.
        return model
    if model == "none" or (is_distilled and is_first):
        return None

    if not task.is_exclusive:
        if config.data.features and model not in HIDDEN_MARKOV_MODELS:
            return model
        # A trained head predicts classes that may overlap. Without one, something quick must.
        has_no_head = config.data.features or (features_are_fixed(config) and not is_distilled)
        return "linear" if has_no_head else None
    if is_first and not (task.two_stage or config.data.features or features_are_fixed(config)):
        return None
    # The default of `sequence.model` belongs to the phase paper's recipe. Any other recipe gets a
    # model that is fitted in seconds, unless the config names one.
    is_papers_recipe = tracks.first.two_stage and config.model.head != "prototypes"
    is_chosen = is_papers_recipe or "model" in config.sequence.model_fields_set
    if is_chosen and (is_first or model != "blend"):
        return model
    return "hmm-ensemble"


def _stage_name(track: str, place: int) -> str:
    is_plain = re.fullmatch(r"[a-z][a-z0-9_-]{0,29}", track)
    return f"sequence-{track if is_plain else place}"
