"""Tail-enhanced representation learning (Gui and Wang, 2024).

Each label of a tail triplet is an instance. The paper appends the triplet's activation map to the
feature map, convolves 1x1 and averages. All of that is linear, so an instance here is one linear
layer on the mean feature and the triplet's logit.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from spirit.config.options import Options
from spirit.config.schema import Config, Count, Positive, Share, Stage, Whole
from spirit.data.labels.clock import samples_at
from spirit.errors import InputError
from spirit.loader import ClipLoader
from spirit.models.losses.contrast import EMPTY, KeyQueue, queue_contrast
from spirit.storage.cache import digest
from spirit.training.clips import AUGMENTATIONS, MicroBatch
from spirit.training.mixup import as_probabilities
from spirit.training.objectives.base import Objective, Pass, StageContext
from spirit.training.objectives.projected import Projected
from spirit.training.objectives.supervised import Supervised
from spirit.training.runtime.devices import Arrays, Tensors
from spirit.training.runtime.tuning import tune

COMPONENTS = ("i", "v", "t")
# A logit at which a negative costs nothing.
MASKED_LOGIT = -100.0


class TerlOptions(Options):
    """TERL's settings.

    Attributes:
        common_triplets: The tail is all but this many of the commonest triplets.
        queue: The length of the queue of keys.
        momentum: What the key encoder keeps of its weights at each update.
        positives: Queued keys of its triplet that an instance is pulled to.
        first_epochs: In these, only the components' heads and the contrast count.
    """

    common_triplets: Whole = 3
    queue: Count = 16_384
    momentum: Share = 0.999
    positives: Annotated[int, Field(ge=1, le=1024)] = 7
    temperature: Positive = 0.07
    first_epochs: Whole = 1


def instances_of(projector: nn.Module, outputs: Tensors, triplets: Tensor) -> Tensor:
    """Describe each of a clip's triplets [B, K]: [B * K, D]."""
    logits = outputs["ivt"].gather(1, triplets.clamp(min=0))
    features = outputs["feature"].float()[:, None].expand(-1, triplets.shape[1], -1)
    return projector(torch.cat([features, logits[..., None]], dim=2)).flatten(0, 1)


class TailEnhanced(Objective):
    """`train.loss` on the labels, and four more terms that give the tail triplets their place."""

    Options = TerlOptions
    options: TerlOptions
    module: Projected

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        model, options, train = self.model, self.options, context.corpus.recordings("train")
        task, classes, place = model.task, model.card.classes, self.machine.device.place
        if not (model.head.classifies_mean_token and "ivt" in model.head.outputs):
            raise InputError("the objective terl needs task = 'triplets' and model.head = 'linear'")
        assert classes.ontology
        self.frames = {recording.video.id: recording.frames for recording in train}

        videos = [model.tracks.labelled(recording.video) for recording in train]
        is_tail = np.ones(len(classes.ontology.triplets), bool)
        by_count = np.argsort(-task.counts(videos, classes), kind="stable")
        is_tail[by_count[: options.common_triplets]] = False
        targets = [
            {k: model.tracks.task_at(k).targets(video, classes, k) for k in model.head.outputs}
            | {"sample": samples_at(video.seconds, model.card.fps)}
            for video in videos
        ]
        # Every clip has as many slots for instances as the fullest frame needs.
        self.slots = max(int((t["ivt"] & is_tail).sum(axis=1).max(initial=1)) for t in targets)
        self.is_tail = torch.tensor(is_tail, device=place)
        # For each component, [triplets, its classes]: which of them each triplet has.
        self.membership = {}
        for level in COMPONENTS:
            ids = torch.tensor(classes.ontology.class_of(level), device=place)
            self.membership[level] = as_probabilities(ids, len(classes.ontology.names(level)))

        plain = replace(context, stage=Stage(name=self.name))
        self.supervised = Supervised(plain, needs_frames=True, targets=targets)
        self.steps = self.supervised.steps
        width = model.feature_width
        self.module = Projected(model, nn.Linear(width + 1, width).to(place))
        self.key_encoder = ModelEmaV3(self.module, options.momentum).requires_grad_(False)
        self.queue = KeyQueue(options.queue, width).to(place)
        tune(self.key_encoder.module.model, self.machine)

    @classmethod
    def check(cls, config: Config) -> None:
        if config.train.mixup:
            raise InputError("the objective terl contrasts unblended clips; set train.mixup = 0")
        super().check(config)

    @property
    def state(self) -> nn.Module:
        return nn.ModuleDict(
            {
                "trained": self.module,
                "key_encoder": self.key_encoder,
                "queue": self.queue,
                "loss": self.supervised.criterion,
            }
        )

    def validate(self) -> float | None:
        return self.supervised.validate()

    def batches(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        is_later = np.array(epoch >= self.options.first_epochs)
        for k, (arrays, ids) in enumerate(
            self.supervised.batches(epoch, skip), skip * self.accumulate
        ):
            seed = digest(self.config.train.seed, epoch, k, self.machine.processes.rank)
            second_view = self._second_view(ids, arrays, int(seed[:15], 16))
            yield {**arrays, **second_view, "is_later": is_later}, ids

    def _second_view(self, ids: Sequence[str], arrays: Arrays, seed: int) -> Arrays:
        """Read the same clips again, under another augmentation."""
        data = self.config.data
        (batch,) = ClipLoader(
            [self.frames[id] for id in ids],
            data.clip_len,
            data.stride,
            len(ids),
            augment=AUGMENTATIONS[self.config.train.augment] or False,
            seed=seed,
            ends=list(arrays["sample"][:, None]),
            threads=self.machine.runtime.threads,
        )
        return {"key_frames": batch.frames, "key_index": batch.index}

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        self.key_encoder.update(self.module)
        triplets = [self.tail_triplets(batch["ivt"]) for batch in batches]
        keys = list(map(self._keys, batches, triplets))
        # The losses read the queue as it was before this update's keys.
        queue = copy.deepcopy(self.queue)
        gather = self.machine.processes.gather_rows
        self.queue.push(gather(torch.cat(keys)), gather(torch.cat(triplets).flatten()))
        return [
            partial(self._pass, net, queue, *given)
            for given in zip(batches, triplets, keys, strict=True)
        ]

    def tail_triplets(self, labels: Tensor) -> Tensor:
        """Return the tail triplets among flags [B, C], filled up with `EMPTY`: [B, slots]."""
        ids = torch.arange(labels.shape[1], device=labels.device)
        return torch.where(labels.bool() & self.is_tail, ids, EMPTY).topk(self.slots).values

    @torch.no_grad()
    def _keys(self, batch: Tensors, triplets: Tensor) -> Tensor:
        encoder = self.key_encoder.module
        with self.machine.device.autocast():
            outputs = encoder(batch["key_frames"], batch["key_index"])
        return instances_of(encoder.projector, outputs, triplets)

    def _pass(
        self, net: nn.Module, queue: KeyQueue, batch: Tensors, triplets: Tensor, keys: Tensor
    ) -> Tensor:
        with self.machine.device.autocast():
            outputs = net(batch["frames"], batch["index"])
        labels = self.supervised.labels(self.supervised.softened(batch))
        terms = self.terms(outputs, labels, triplets, keys, queue)
        always = terms.pop("components") + terms.pop("contrast")
        later = batch["is_later"] * torch.stack(list(terms.values())).sum()
        return (always + later) / self.accumulate

    def terms(
        self, outputs: Tensors, labels: Tensors, triplets: Tensor, keys: Tensor, queue: KeyQueue
    ) -> Tensors:
        """Return each term of the loss, for clips with the tail triplets [B, K] and their keys."""
        criterion, options = self.supervised.criterion, self.options
        instances = instances_of(self.module.projector, outputs, triplets)
        triplets = triplets.flatten()
        flags = as_probabilities(triplets, len(self.is_tail))
        maxima, to_prototypes, components = {}, {}, {}
        for level, membership in self.membership.items():
            of_class = torch.where(membership.bool(), outputs["ivt"][..., None], MASKED_LOGIT)
            maxima[level] = of_class.amax(dim=1)
            to_prototypes[level] = torch.cat([instances, keys]) @ queue.prototypes(membership).T
            components[level] = (flags @ membership).repeat(2, 1)
        filled = triplets != EMPTY
        return {
            "components": criterion(outputs, {k: v for k, v in labels.items() if k != "ivt"}),
            "triplets": criterion(outputs, {"ivt": labels["ivt"]}),
            "maxima": criterion(maxima, {level: labels[level] for level in COMPONENTS}),
            "contrast": queue_contrast(
                instances, keys, triplets, queue, options.positives, options.temperature
            ),
            "prototypes": self._of_instances(to_prototypes, components, filled.repeat(2)),
            "instances": self._of_instances(
                self.model.head.classify_token(instances), {"ivt": flags}, filled
            ),
        }

    def _of_instances(self, logits: Tensors, labels: Tensors, filled: Tensor) -> Tensor:
        """Return `train.loss` as a mean over the filled slots. The others' labels are all 0."""
        masked = {k: torch.where(filled[:, None], logits[k], MASKED_LOGIT) for k in labels}
        return self.supervised.criterion(masked, labels) * len(filled) / filled.sum().clamp(min=1)
