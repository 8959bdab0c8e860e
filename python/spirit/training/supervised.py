"""Learning triplets or phases from labelled clips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn

from spirit.config.schema import Config
from spirit.datasets.sampling import Recording
from spirit.devices import Tensors
from spirit.evaluation.metrics import average_precision, overall
from spirit.inference.recordings import clip_outputs
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.training import losses
from spirit.training.clips import AUGMENTATIONS, Clips
from spirit.training.feature_cache import FeatureCache
from spirit.training.objective import Objective, Part, Pass


class Supervised(Objective):
    """Validation is by AP_IVT, or by the mean accuracy over videos."""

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
    ) -> None:
        self.module, self.val, self.config, self.machine = model, val, config, machine
        augment, classes, tokens = AUGMENTATIONS[config.train.augment], model.card.classes, []
        if model.fixed_tokens and not (augment or needs_frames):
            tokens = FeatureCache(model, machine).tokens([*train, *val])
        self.clips = Clips(train, classes, config, machine, augment, tokens[: len(train)])
        self.val_tokens = tokens[len(train) :]
        self.steps, self.parts = self.clips.steps, self.clips.parts
        self.head_weights = {str(level): w for level, w in config.train.head_weights.items()}
        self.positives: Tensors = {}
        if config.task == "triplets" and classes.ontology:
            videos, cap = [recording.video for recording in train], config.train.max_positive_weight
            weights = losses.positive_weights(videos, classes.ontology, cap)
            self.positives = {level: own.to(machine.device.place) for level, own in weights.items()}

    def batches(self, epoch: int, skip: int) -> Iterator[Part]:
        return self.clips.epoch(epoch, skip)

    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        return [partial(self._pass, net, part) for part in parts]

    def _pass(self, net: nn.Module, part: Tensors) -> Tensor:
        with self.machine.device.autocast():
            logits = net(self.hidden(part), part["index"])
        return self.loss(logits, part)

    def hidden(self, part: Tensors) -> Tensor:
        return part["tokens"].float() if "tokens" in part else self.module.frozen(part["frames"])

    def loss(self, logits: Tensors, part: Tensors) -> Tensor:
        return losses.supervised(logits, part, self.positives, self.head_weights) / self.parts

    def validate(self) -> float | None:
        machine, scores = self.machine, []
        for k, recording in enumerate(self.val):
            video = recording.video.labelled_for(self.config.task)
            if not len(video.numbers):
                continue
            tokens = np.load(self.val_tokens[k], "r") if self.val_tokens else None
            where = machine.device, machine.runtime, machine.processes
            logits = clip_outputs(self.module, recording.frames, video.seconds, *where, tokens)
            if self.config.task == "triplets":
                scores.append(average_precision(np.asarray(video.triplets), logits["ivt"]))
            else:
                scores.append(
                    np.mean(logits["phase"].argmax(axis=1) == video.phases, keepdims=True)
                )
        score = overall(np.array(scores)) if scores else np.nan
        return None if np.isnan(score) else score
