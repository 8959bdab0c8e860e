"""CurConMix's first stage (Jeon et al., 2025): contrast of hard pairs, in ever finer classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from spirit.config.options import Options
from spirit.config.schema import Config, Count, Positive
from spirit.data.sampling import Recording
from spirit.errors import InputError
from spirit.models.losses.contrast import candidate_contrast, draw_hardest, masked_mean
from spirit.models.recogniser import Recogniser
from spirit.training.clips import AUGMENTATIONS, Clips, MicroBatch
from spirit.training.objectives.base import LABEL_LOSS_KEYS, Objective, Pass, StageContext
from spirit.training.objectives.projected import Projected
from spirit.training.runtime.devices import Arrays, Tensors
from spirit.training.runtime.machine import Machine

PROJECTION_WIDTH = 128
TripletLevel = Literal["i", "v", "t", "iv", "it", "ivt"]


class CurriculumOptions(Options):
    """CurConMix's settings.

    Attributes:
        levels: They share the epochs, in order. Frames are of one class if all their labels at the
            level are the same.
        pool: Positives and negatives are drawn from this many of the hardest.
        negatives: For each anchor. Each is a blend of two, by a share from Beta(alpha, alpha).
        hidden: Width of the projector's first layer.
    """

    levels: Annotated[tuple[TripletLevel, ...], Field(min_length=1)] = ("t", "it", "ivt")
    pool: Count = 1024
    negatives: Annotated[int, Field(ge=1, le=1024)] = 63
    alpha: Positive = 0.4
    temperature: Positive = 0.1
    hidden: Annotated[int, Field(ge=1, le=16_384)] = 2048


def feature_bank(
    model: Recogniser, recordings: Sequence[Recording], machine: Machine
) -> NDArray[np.float32]:
    """Return the mean token of each labelled frame, unaugmented: [N, D]."""
    readers = machine.feature_cache(model).training_tokens([r.samples() for r in recordings])
    rows = []
    for recording, read in zip(recordings, readers, strict=True):
        tokens = read(recording.positions(recording.video.seconds))
        rows.append(tokens.mean(axis=1, dtype=np.float32))
    return np.concatenate(rows)


class Curriculum(Objective):
    """Trains the backbone alone, against a bank of the features that it gave at the start.

    Nothing is classified, so there is no validation, and the last epoch is kept.
    """

    Options = CurriculumOptions
    options: CurriculumOptions
    module: Projected

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        model, config, machine, options = self.model, self.config, self.machine, self.options
        if "ivt" not in model.head.outputs or model.backbone.sees_clips or model.head.feature_width:
            raise InputError(
                "the objective curriculum needs task = 'triplets', a backbone for images, and a "
                "head without a feature of its own, such as linear"
            )
        # Its classes are those of the triplets, so other tracks' frames are of no use.
        train = context.corpus.recordings("train")
        train = [replace(r, video=model.task.labelled(r.video)) for r in train]
        bank = feature_bank(model, train, machine)
        place = machine.device.place
        self.bank = torch.from_numpy(bank).to(place)
        self.unit_bank = normalize(self.bank)
        videos = [recording.video for recording in train]
        classes = []
        for level in options.levels:
            flags = np.concatenate([model.task.flags(v, model.card.classes, level) for v in videos])
            classes.append(np.unique(np.packbits(flags, axis=1), axis=0, return_inverse=True)[1])
        # [levels, N]: each frame's class at each step of the curriculum.
        self.classes = torch.from_numpy(np.stack(classes).reshape(len(classes), -1)).to(place)

        ends = np.cumsum([len(video.seconds) for video in videos])
        rows = [{"row": of_video} for of_video in np.split(np.arange(len(bank)), ends[:-1])]
        augment = AUGMENTATIONS[config.train.augment]
        self.clips = Clips(train, model, config, machine, augment, targets=rows)
        self.steps = self.clips.steps
        model.head.requires_grad_(False)
        projector = nn.Sequential(
            nn.Linear(bank.shape[1], options.hidden),
            nn.BatchNorm1d(options.hidden),
            nn.ReLU(),
            nn.Linear(options.hidden, PROJECTION_WIDTH),
        )
        self.module = Projected(model, projector.to(place))

    @classmethod
    def unused_settings(cls, config: Config) -> Iterator[tuple[str, str]]:
        for key in LABEL_LOSS_KEYS:
            yield key, "the objective curriculum has its own loss"
        yield from super().unused_settings(config)

    def batches(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        lesson = np.array([epoch * len(self.options.levels) // self.train.epochs])
        for arrays, ids in self.clips.epoch(epoch, skip):
            yield {**arrays, **self._draws(epoch, arrays["row"]), "lesson": lesson}, ids

    def _draws(self, epoch: int, rows: NDArray[np.int64]) -> Arrays:
        """Draw for each anchor by its row, so that it is the same in whichever process it falls."""
        count, alpha = self.options.negatives, self.options.alpha
        generators = [np.random.default_rng([self.train.seed, epoch, row]) for row in rows.tolist()]
        return {
            "draws": np.stack([rng.random(1 + 2 * count, np.float32) for rng in generators]),
            "shares": np.array([rng.beta(alpha, alpha, count) for rng in generators], np.float32),
        }

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        return [partial(self._pass, net, batch) for batch in batches]

    def candidates(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return each anchor's positive and negatives [B, 1 + K, D], and if it has any negative."""
        rows, draws, pool = batch["row"], batch["draws"], self.options.pool
        classes = self.classes[batch["lesson"]]  # [1, N]
        similarity = self.unit_bank[rows] @ self.unit_bank.T
        alike = classes[0, rows, None] == classes
        is_other = rows[:, None] != torch.arange(len(self.bank), device=rows.device)
        # An anchor that is alone in its class takes its own frame, unaugmented.
        same_class = alike & (is_other | (alike.sum(dim=1, keepdim=True) == 1))
        positives = self.bank[draw_hardest(-similarity, same_class, pool, draws[:, :1])]
        first, second = self.bank[draw_hardest(similarity, ~alike, pool, draws[:, 1:])].chunk(2, 1)
        negatives = second.lerp(first, batch["shares"][..., None])
        return torch.cat([positives, negatives], dim=1), ~alike.all(dim=1)

    def _pass(self, net: nn.Module, batch: Tensors) -> Tensor:
        candidates, has_negatives = self.candidates(batch)
        with self.machine.device.autocast():
            anchors = net(batch["frames"], batch["index"])["feature"]
            features = torch.cat([anchors.float()[:, None], candidates], dim=1)
            projected = self.module.projector(features.flatten(0, 1))
        projected = projected.float().unflatten(0, features.shape[:2])
        losses = candidate_contrast(projected[:, 0], projected[:, 1:], self.options.temperature)
        return masked_mean(losses, has_negatives) / self.accumulate
