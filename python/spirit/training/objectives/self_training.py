"""Adapting a clip classifier to unlabelled videos, after Mottaghi et al. (2022).

The model's own confident predictions on weakly augmented clips are its labels for strongly
augmented views of the same clips.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from spirit.config.schema import CLIP_KEYS, Config
from spirit.data.corpus import open_corpus
from spirit.data.sampling import Recording
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.loader import Augment
from spirit.models.card import read_card
from spirit.storage.runs.folder import Run, weights_of
from spirit.training.clips import AUGMENTATIONS, Clips, MicroBatch
from spirit.training.objectives.base import LABEL_LOSS_KEYS, Objective, Pass, StageContext
from spirit.training.runtime.devices import Tensors

STRONG = Augment(flip=0.5)
MOMENTUM = 0.9
MAX_CLASS_WEIGHT = 10


class PseudoLabeller(nn.Module):
    """Keeps running means of the predictions, and of the pseudo-labels that pass the threshold."""

    prior: Tensor
    predicted: Tensor
    accepted: Tensor

    def __init__(self, counts: Sequence[int], threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        frames = torch.tensor(counts) + 1.0
        for name in ("prior", "predicted", "accepted"):
            self.register_buffer(name, frames / frames.sum())

    def forward(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The global batch's scores [B, C] -> pseudo-labels [B], and their weights [B]."""
        self.predicted.lerp_(scores.mean(dim=0), 1 - MOMENTUM)
        # Distribution alignment: towards the first hospital's shares of phases.
        aligned = scores * self.prior / self.predicted.clamp(min=1e-6)
        confidence, labels = (aligned / aligned.sum(dim=1, keepdim=True)).max(dim=1)
        confident = confidence >= self.threshold
        counted = one_hot(labels, len(self.prior)) * confident[:, None]
        self.accepted.lerp_(counted.float().mean(dim=0), 1 - MOMENTUM)
        # Class balancing: each phase weighs the same, however seldom it is accepted.
        balance = self.accepted.mean() / self.accepted.clamp(min=1e-6)
        return labels, confident * balance.clamp(max=MAX_CLASS_WEIGHT)[labels]


class SelfTraining(Objective):
    """Reads no label of the run's own videos, and so has no validation."""

    reads = (*Objective.reads, "adapt.")
    keeps_classes = True

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        model, config, machine, init = self.model, self.config, self.machine, self.train.init
        assert init
        source = _source_recordings(context, init) if config.adapt.source_data else []
        target = context.corpus.recordings("train")
        # One seed gives both views the same clips, and the same flips.
        self.weak = Clips(target, None, config, machine, AUGMENTATIONS["flip"])
        self.strong = Clips(target, None, config, machine, STRONG)
        self.source = Clips(source, model, config, machine, STRONG) if source else None
        self.steps = self.weak.steps
        counts = read_card(weights_of(init)).train_counts
        self.labeller = PseudoLabeller(counts, config.adapt.threshold).to(machine.device.place)

    @classmethod
    def check(cls, config: Config) -> None:
        if not (config.train.init and task_named(config.task).is_exclusive):
            raise InputError("self-training adapts a phase model, which train.init must name")
        super().check(config)

    @classmethod
    def unused_settings(cls, config: Config) -> Iterator[tuple[str, str]]:
        for key in ("train.augment", *LABEL_LOSS_KEYS):
            yield key, "adapting without labels has its own augmentations and loss"
        yield from super().unused_settings(config)

    @property
    def state(self) -> nn.Module:
        return nn.ModuleDict({"model": self.module, "labeller": self.labeller})

    def batches(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        source = self.source and self.source.endless(epoch * self.steps + skip)
        views = zip(self.weak.epoch(epoch, skip), self.strong.epoch(epoch, skip), strict=True)
        for (weak, videos), (strong, _) in views:
            named = {"weak": weak, "strong": strong}
            if source:
                named["source"], more = next(source)
                videos = videos + more
            yield {f"{view}.{k}": v for view in named for k, v in named[view].items()}, videos

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        model, processes = self.model, self.machine.processes
        with torch.no_grad(), self.machine.device.autocast():
            logits = [
                model(model.frozen(p["weak.frames"]), p["weak.index"])[model.task.level]
                for p in batches
            ]
        labels, weights = self.labeller(processes.gather_rows(torch.cat(logits).softmax(dim=1)))
        shares = (
            rows.chunk(processes.count)[processes.rank].chunk(len(batches))
            for rows in (labels, weights)
        )
        return [partial(self._pass, net, *given) for given in zip(batches, *shares, strict=True)]

    def _pass(self, net: nn.Module, batch: Tensors, labels: Tensor, weights: Tensor) -> Tensor:
        frames, index, level = batch["strong.frames"], batch["strong.index"], self.model.task.level
        if self.source:
            index = torch.cat([index, batch["source.index"] + len(frames)])
            frames = torch.cat([frames, batch["source.frames"]])
        with self.machine.device.autocast():
            logits = net(self.model.frozen(frames), index)[level]
        loss = (weights * cross_entropy(logits[: len(labels)], labels, reduction="none")).mean()
        if self.source:
            loss = loss + cross_entropy(logits[len(labels) :], batch[f"source.{level}"])
        return loss / self.accumulate


def _source_recordings(context: StageContext, init: Path) -> list[Recording]:
    """Open the labelled videos that the run being adapted was trained on."""
    try:
        run = Run.open(init)
        clip = {key: getattr(context.corpus.config.data, key) for key in CLIP_KEYS}
        lists = {"train": run.about["split"]["lists"]["train"], "val": [], "test": []}
        data = run.open_config().data.model_copy(update=clip | lists)
        config = context.corpus.config.model_copy(update={"data": data})
        return open_corpus(config, context.corpus.dataset.classes).recordings("train")
    except InputError as error:
        raise InputError(
            f"{error}\nTo adapt without that data: --set adapt.source_data=false"
        ) from None
