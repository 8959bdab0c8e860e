"""Learning from labelled clips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn

from spirit.config.schema import Config
from spirit.datasets.sampling import Recording
from spirit.devices import Arrays, Tensors
from spirit.inference.recordings import clip_outputs
from spirit.losses.create import create_loss
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.training.clips import AUGMENTATIONS, Clips
from spirit.training.feature_cache import FeatureCache
from spirit.training.mixup import as_probabilities, draw_share, mix, smooth
from spirit.training.objective import Objective, Part, Pass, StageContext


class Supervised(Objective):
    """Minimises `train.loss` and the head's own losses. Validation is by the task's score.

    Args:
        needs_frames: Decode frames even where stored tokens would do for this model.
        targets: For each training recording, labels [labelled seconds, C] to use instead.
    """

    module: Recogniser

    def __init__(
        self,
        model: Recogniser,
        train: Sequence[Recording],
        val: Sequence[Recording],
        config: Config,
        machine: Machine,
        *,
        needs_frames: bool = False,
        targets: Sequence[Arrays] = (),
    ) -> None:
        self.module = model
        self.val = val
        self.config = config
        self.machine = machine
        augment, tokens = AUGMENTATIONS[config.train.augment], []
        if model.fixed_tokens and not (augment or needs_frames or config.train.mixup):
            tokens = FeatureCache(model, machine).tokens([*train, *val])
        self.clips = Clips(train, model, config, machine, augment, tokens[: len(train)], targets)
        self.val_tokens = tokens[len(train) :]
        self.steps = self.clips.steps
        self.parts = self.clips.parts
        name, videos = config.train.loss or model.task.loss, [r.video for r in train]
        self.criterion = create_loss(name, config.train.loss_options, model, videos, config.train)
        self.criterion.to(machine.device.place)

    @classmethod
    def for_stage(cls, stage: StageContext) -> Supervised:
        train, val = stage.corpus.recordings("train"), stage.corpus.recordings("val")
        return cls(stage.model, train, val, stage.config, stage.machine)

    @property
    def state(self) -> nn.Module:
        if not self.criterion.state_dict():
            return self.module
        return nn.ModuleDict({"model": self.module, "loss": self.criterion})

    def batches(self, epoch: int, skip: int) -> Iterator[Part]:
        return self.clips.epoch(epoch, skip)

    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        return [partial(self._pass, net, self.softened(part)) for part in parts]

    def softened(self, part: Tensors) -> Tensors:
        """Apply `train.label_smoothing` and `train.mixup` to a part of a batch."""
        train, head = self.config.train, self.module.head
        if not (train.label_smoothing or train.mixup):
            return part
        labels = {}
        for level in head.outputs:
            rows = as_probabilities(part[level], len(head.context.classes[level]))
            labels[level] = smooth(rows, train.label_smoothing, level in self.module.task.exclusive)
        if not train.mixup:
            return part | labels
        return part | mix(part["frames"], part["index"], labels, draw_share(train.mixup))

    def _pass(self, net: nn.Module, part: Tensors) -> Tensor:
        with self.machine.device.autocast():
            outputs = net(self.hidden(part), part["index"])
        return self.loss(outputs, part)

    def hidden(self, part: Tensors) -> Tensor:
        """Return what the frozen blocks make of a part's frames."""
        return part["tokens"].float() if "tokens" in part else self.module.frozen(part["frames"])

    def labels(self, part: Tensors) -> Tensors:
        """Return a part's labels for the head's levels, as a loss takes them."""
        exclusive = self.module.task.exclusive
        return {
            level: part[level] if level in exclusive else part[level].float()
            for level in self.module.head.outputs
        }

    def loss(self, outputs: Tensors, part: Tensors) -> Tensor:
        """Return this part's share of the batch's loss."""
        labels = self.labels(part)
        total = self.criterion(outputs, labels)
        for extra in self.module.head.losses(outputs, labels).values():
            total = total + extra
        return total / self.parts

    def validate(self) -> float | None:
        model, task, machine, scored = self.module, self.module.task, self.machine, []
        for k, recording in enumerate(self.val):
            video = task.labelled(recording.video)
            if not len(video.numbers):
                continue
            tokens = np.load(self.val_tokens[k], "r") if self.val_tokens else None
            where = machine.device, machine.runtime, machine.processes
            logits = clip_outputs(model, recording.frames, video.seconds, *where, tokens)
            scored.append((task.targets(video, model.card.classes, task.level), logits[task.level]))
        score = task.validation_score(scored) if scored else np.nan
        return None if np.isnan(score) else score
