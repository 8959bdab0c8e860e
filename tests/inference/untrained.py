"""Weights files of tiny models with random weights, whose scores depend much on each frame."""

from pathlib import Path

import numpy as np
import torch
from command import BACKBONE, HEAD
from spirit.config.experiments import load_config
from spirit.data.labels.classes import from_lists
from spirit.models.create import random_model
from spirit.models.weights import save_model

LISTS = {
    "phases": ["access", "cut", "胆囊"],
    "events": ["bleeding", "smoke"],
    "instruments": ["grasper", "hook"],
    "verbs": ["hold", "burn"],
    "targets": ["fat", "liver"],
    "triplets": ["grasper,hold,fat", "hook,burn,liver", "hook,hold,fat"],
}


def untrained(task, *settings, sequence=None):
    names_backbone = any(setting.startswith("model.backbone=") for setting in settings)
    backbone = ["data.size=[32,32]"] if names_backbone else BACKBONE
    config = load_config("demo", [*backbone, *HEAD, f"task={task}", "data.clip_len=3", *settings])
    model = random_model(config, from_lists(LISTS, "test")).eval()
    if sequence:
        model.add_sequence(model.task, sequence, {})
        random = np.random.default_rng(0)
        features = random.normal(size=(2, 30, model.feature_width)).astype(np.float32)
        model.sequence.prepare(list(features), [np.arange(30) // 10] * 2)
    with torch.no_grad():
        for part, noise in ((model.head, 0.1), (model.backbone, 0.1), (model.sequence, 0.01)):
            for weights in part.parameters() if part else ():
                weights += noise * torch.randn_like(weights)
    save_model(model, path := Path(f"{task}.safetensors").absolute())
    return path
