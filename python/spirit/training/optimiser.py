"""Parameter groups, the optimiser, and one update."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from spirit.config.schema import Train
from spirit.models.backbones import Backbone
from spirit.training.averaging import WeightAverage
from spirit.training.objectives.base import Objective
from spirit.training.runtime.devices import Tensors
from spirit.training.runtime.replicas import replicate
from spirit.training.schedules import rate_share, schedule_of, scheduled_layers


def backbone_rates(
    backbone: Backbone, rates: float | list[float] | None
) -> dict[nn.Parameter, float]:
    """Spread tiers evenly over the blocks, lowest first."""
    if rates is None:
        return {}
    tiers = rates if isinstance(rates, list) else [rates]
    count = len(backbone.blocks)
    return {p: tiers[depth * len(tiers) // count] for p, depth in backbone.depths().items()}


def create_optimiser(groups: list[dict[str, Any]], train: Train) -> torch.optim.Optimizer:
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=train.momentum)
    if train.optimizer == "adam":
        return torch.optim.Adam(groups, fused=True)
    return torch.optim.AdamW(groups, fused=True)


class Updater:
    """Takes steps without waiting for the device."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.train = objective.train
        rates = backbone_rates(objective.model.backbone, self.train.backbone_lr)
        scheduled = scheduled_layers(objective.module, self.train)
        grouped = defaultdict(list)
        for parameter in objective.module.parameters():
            rate = rates.get(parameter, self.train.lr)
            if rate == 0:
                parameter.requires_grad_(False)
            elif parameter.requires_grad:
                decay = self.train.weight_decay if parameter.ndim > 1 else 0.0
                grouped[rate, decay, scheduled.get(parameter)].append(parameter)
        groups = [
            {"params": group, "lr": rate, "peak": rate, "weight_decay": decay}
            for (rate, decay, _), group in grouped.items()
        ]
        self.schedules = [schedule_of(self.train, layer) for _, _, layer in grouped]
        self.parameters = [parameter for group in grouped.values() for parameter in group]
        self.optimiser = create_optimiser(groups, self.train)
        self.net = replicate(objective.module, objective.machine)
        horizon = self.train.ema_epochs * objective.steps
        self.average = WeightAverage(objective.module, horizon) if horizon else None

    def step(self, batches: Sequence[Tensors], step: int) -> Tensor:
        """Return this process's loss, which is NaN too if the gradient is not finite."""
        for group, schedule in zip(self.optimiser.param_groups, self.schedules, strict=True):
            group["lr"] = rate_share(schedule, step, self.objective.steps) * group["peak"]
        self.objective.logged_terms = {}
        losses, passes = [], self.objective.passes(self.net, batches)
        for run in passes:
            waits = isinstance(self.net, DistributedDataParallel) and run is not passes[-1]
            with self.net.no_sync() if waits else nullcontext():  # type: ignore[operator]
                loss = run()
                loss.backward()
            losses.append(loss.detach())
        norm = nn.utils.clip_grad_norm_(
            self.parameters, self.train.clip_norm or math.inf, foreach=True
        )
        self.optimiser.step()
        self.optimiser.zero_grad()
        if self.average:
            self.average.update(step)
        return torch.where(norm.isfinite(), torch.stack(losses).sum(), math.nan)
