"""The plain way to run a model: fp32, eager, and every frame of every clip encoded."""

from __future__ import annotations

import torch
from torch import Tensor

from spirit.config.schema import Train
from spirit.devices import Arrays, Tensors
from spirit.models.recogniser import Recogniser
from spirit.training.supervised import Supervised


def forward(model: Recogniser, clips: Tensor) -> Tensors:
    """uint8 [B, T, H, W, 3] -> logits."""
    index = torch.arange(clips.shape[0] * clips.shape[1], device=clips.device)
    return model(model.frozen(clips.flatten(0, 1)), index.view(clips.shape[:2]))


def to_device(arrays: Arrays, place: torch.device) -> Tensors:
    whole = {**arrays, "frames": arrays["frames"][arrays["index"]]}
    return {name: torch.from_numpy(array).to(place) for name, array in whole.items()}


class Trainer:
    def __init__(self, objective: Supervised, train: Train) -> None:
        self.objective, self.train = objective, train
        self.parameters = [p for p in objective.module.parameters() if p.requires_grad]
        self.optimiser = torch.optim.AdamW(
            self.parameters, train.lr, weight_decay=train.weight_decay
        )

    def step(self, batch: Tensors) -> float:
        loss = self.objective.loss(forward(self.objective.module, batch["frames"]), batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, self.train.clip_norm or torch.inf)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()
