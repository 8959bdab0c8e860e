"""A model's parameters and multiply-accumulates, counted on tensors that have no values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from spirit.config.experiments import load_experiment
from spirit.config.schema import Config, Stage
from spirit.config.stages import stage_config
from spirit.data.labels.classes import published
from spirit.data.records import Classes
from spirit.evaluation.reports.tables import Table
from spirit.models.create import random_model
from spirit.models.recogniser import Recogniser
from spirit.training.objectives.base import objective_of

COLUMNS = {
    "trainable_m": "Trainable parameters, M",
    "gmacs_per_clip": "GMACs per clip",
    "gmacs_with_attention": "With attention's products",
    "gmacs_per_prediction": "GMACs per evaluated frame",
}


def models_of(name: str, overrides: Sequence[str]) -> dict[str, list[Config]]:
    """Return a config's one model, or each of a table's: its title, and its members' settings.

    Of a sweep this is the first run, and of a recipe the last stage that learns from clips.
    """
    experiment = load_experiment(name, overrides)
    configs = {variant.folder: _of_last_stage(variant.config) for variant in experiment.variants}
    first = next(iter(experiment.ensembles or configs))
    models: dict[str, list[Config]] = {}
    for row in experiment.rows or [{"folder": first, "choices": {}}]:
        folders = experiment.ensembles.get(row["folder"], {"members": [row["folder"]]})["members"]
        models.setdefault(row["choices"].get("with", name), [configs[f] for f in folders])
    return models


def _of_last_stage(config: Config) -> Config:
    """Return that stage's settings, with it as the only stage. It is measured end to end."""
    stages = [stage for stage in config.stages if objective_of(stage).learns_from_clips]
    stage = stages[-1] if stages else Stage()
    own = stage_config(config, stage)
    model = own.model
    if model.frozen_blocks == "all":
        model = model.model_copy(update={"frozen_blocks": config.model.frozen_blocks})
    # Without any augmentation, a frozen backbone's steps would read cached tokens and no frame.
    augmentations = (own.train.augment, config.train.augment, "flip")
    augment = next(name for name in augmentations if name != "none")
    train = own.train.model_copy(update={"augment": augment})
    return own.model_copy(update={"model": model, "train": train, "stages": [stage]})


def benchmark_classes(config: Config) -> Classes:
    """Return published classes, so that a model can be measured without its dataset."""
    return published("cholect50" if config.data.format.startswith("cholec") else "multibypass")


def gmacs(model: Recogniser, frames: int) -> tuple[float, float]:
    """Count one clip of `frames` distinct frames: without attention's products, and with them.

    Table 13 leaves those out for DINOv3, and has them for the other models.
    """
    place = next(model.parameters()).device
    pixels = torch.zeros(frames, *model.card.size, 3, dtype=torch.uint8, device=place)
    index = torch.arange(model.card.clip_len, device=place)[None] % frames
    # With gradients, torch's transformer layers take no fused path, which would go uncounted.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as mode:
        model.eval()(model.frozen(pixels), index)
    flops = mode.get_flop_counts()["Global"]
    products = sum(count for operation, count in flops.items() if "bmm" in str(operation))
    total = sum(flops.values())
    return (total - products) / 2e9, total / 2e9


def costs_of(model: Recogniser, shares_frames: bool = True) -> dict[str, float]:
    """`shares_frames`: evaluation encodes each frame once, and not once for each of its clips."""
    card = model.card
    reruns = model.backbone.sees_clips or not shares_frames
    fresh = card.clip_len if reruns else min(card.fps, card.clip_len)
    per_clip, with_attention = gmacs(model, card.clip_len)
    return {
        "trainable_m": sum(p.numel() for p in model.parameters() if p.requires_grad) / 1e6,
        "gmacs_per_clip": per_clip,
        "gmacs_with_attention": with_attention,
        "gmacs_per_prediction": per_clip if fresh == card.clip_len else gmacs(model, fresh)[0],
    }


def model_without_values(config: Config) -> Recogniser:
    """Make a config's model on the meta device, which takes no memory and no arithmetic."""
    with torch.device("meta"):
        return random_model(config, benchmark_classes(config))


def count(name: str, overrides: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the columns for each of a config's models. An ensemble's are its members' sums."""
    counted: dict[str, dict[str, float]] = {}
    results = {}
    for title, configs in models_of(name, overrides).items():
        keys = [config.model_dump_json(include={"task", "data", "model"}) for config in configs]
        for key, config in zip(keys, configs, strict=True):
            if key not in counted:
                counted[key] = costs_of(model_without_values(config))
        results[title] = {column: sum(counted[key][column] for key in keys) for column in COLUMNS}
    return results


def as_text(results: Mapping[str, Mapping[str, float]]) -> str:
    rows = [[title, *(f"{row[key]:,.2f}" for key in COLUMNS)] for title, row in results.items()]
    return Table("Size and arithmetic", ["Model", *COLUMNS.values()], rows).text()
