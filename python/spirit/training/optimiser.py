"""Parameter groups, the schedule, and one update."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from spirit.config.schema import Train
from spirit.devices import Tensors
from spirit.machine import Machine
from spirit.models.backbones import Backbone
from spirit.training.objective import Objective
from spirit.training.replicas import replicate


@dataclass(frozen=True)
class Recipe:
    """How one stage is trained. `rates` holds the parameters that do not take `train.lr`."""

    stage: str
    train: Train
    rates: Mapping[nn.Parameter, float] = field(default_factory=dict)


def backbone_rates(
    backbone: Backbone, rates: float | list[float] | None
) -> dict[nn.Parameter, float]:
    """Spread tiers evenly over the blocks, lowest first."""
    if rates is None:
        return {}
    tiers = rates if isinstance(rates, list) else [rates]
    count = len(backbone.blocks)
    return {p: tiers[depth * len(tiers) // count] for p, depth in backbone.depths().items()}


def schedule(step: int, total: int, warmup: float) -> float:
    """Return the share of the peak rate: a linear warm-up, then a cosine to zero."""
    if step < warmup:
        return min((step + 1) / warmup, 1)
    return (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


class Updater:
    """Takes steps without waiting for the device."""

    def __init__(self, task: Objective, recipe: Recipe, machine: Machine) -> None:
        self.task = task
        self.train = recipe.train
        grouped = defaultdict(list)
        for parameter in task.module.parameters():
            rate = recipe.rates.get(parameter, self.train.lr)
            if rate == 0:
                parameter.requires_grad_(False)
            elif parameter.requires_grad:
                grouped[rate, self.train.weight_decay * (parameter.ndim > 1)].append(parameter)
        groups = [
            {"params": own, "lr": rate, "peak": rate, "weight_decay": decay}
            for (rate, decay), own in grouped.items()
        ]
        self.parameters = [parameter for own in grouped.values() for parameter in own]
        self.optimiser: torch.optim.Optimizer
        if self.train.optimizer == "sgd":
            self.optimiser = torch.optim.SGD(groups, momentum=0.9)
        else:
            self.optimiser = torch.optim.AdamW(groups, fused=True)
        self.net = replicate(task.module, machine)

    def step(self, parts: Sequence[Tensors], step: int) -> Tensor:
        """Return this process's loss, which is NaN too if the gradient is not finite."""
        steps = self.task.steps
        share = schedule(step, self.train.epochs * steps, self.train.warmup_epochs * steps)
        for group in self.optimiser.param_groups:
            group["lr"] = share * group["peak"]
        losses, passes = [], self.task.passes(self.net, parts)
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
        return torch.stack(losses).sum() + 0 * norm
