"""The plain way to run a model: fp32, eager, and every frame of every clip encoded."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from spirit.models.recogniser import Recogniser
from spirit.training.objectives.base import Objective
from spirit.training.runtime.devices import Arrays, Tensors


def forward(model: Recogniser, clips: Tensor) -> Tensors:
    """uint8 [B, T, H, W, 3] -> logits."""
    index = torch.arange(clips.shape[0] * clips.shape[1], device=clips.device)
    return model(model.frozen(clips.flatten(0, 1)), index.view(clips.shape[:2]))


def to_device(arrays: Arrays, place: torch.device) -> Tensors:
    """Give each clip its own copy of its frames."""
    index = arrays["index"]
    places = np.arange(index.size).reshape(index.shape)
    unshared = {"frames": arrays["frames"][index.ravel()], "index": places}
    return {name: torch.from_numpy(a).to(place) for name, a in {**arrays, **unshared}.items()}


class Trainer:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.train = objective, objective.train
        self.parameters = [p for p in objective.module.parameters() if p.requires_grad]
        self.optimiser = torch.optim.AdamW(
            self.parameters, self.train.lr, weight_decay=self.train.weight_decay
        )

    def step(self, batch: Tensors) -> float:
        (run,) = self.objective.passes(self.objective.module, [batch])
        loss = run()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, self.train.clip_norm or torch.inf)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()
