"""Training a sequence model on the features of whole videos."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from spirit.config import options as declared
from spirit.config.options import parse_options
from spirit.config.plugins.registries import FITTED_SEQUENCE_MODELS, LOSSES, SEQUENCE_MODELS
from spirit.config.schema import CLIP_KEYS, Config, Train
from spirit.data.corpus import Corpus
from spirit.data.features.files import Rows
from spirit.data.labels.course import Course
from spirit.data.records import UNLABELLED, Classes, Integers, Video
from spirit.errors import InputError, some
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.feature_cache import FeatureCache
from spirit.inference.offline import sequence_logits
from spirit.models.causality import require_true_claim
from spirit.models.create import create_for_training
from spirit.models.losses.base import Loss, own_losses, scalar
from spirit.models.losses.create import create_loss, loss_of
from spirit.models.recogniser import Recogniser
from spirit.training.clips import MicroBatch
from spirit.training.objectives.base import Objective, Pass, StageContext
from spirit.training.recordings import recordings_to_encode
from spirit.training.runtime.devices import Arrays, Tensors

WEIGHT_DECAY = 0.01
CLIPS_ONLY = ("init", "backbone_lr", "schedules", "augment", "mixup", "label_smoothing", "run_len")


@dataclass(frozen=True)
class Example:
    """A video's features [L, D], and its targets: ids [L] or flags [L, C], or else -1."""

    id: str
    features: Rows
    targets: NDArray[Any]

    @property
    def labelled(self) -> Integers:
        """The rows that have a label."""
        return np.flatnonzero(self.targets.reshape(len(self.targets), -1)[:, 0] != UNLABELLED)


class CopiedOnAccess(Sequence[Rows]):
    """Gives copies of mapped arrays, and lets go of their pages, which would fill the memory."""

    def __init__(self, arrays: Sequence[Rows]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return CopiedOnAccess(self._arrays[place])
        rows: Any = self._arrays[place]
        copy = np.array(rows)
        while isinstance(rows, np.ndarray):
            rows = rows.base
        if isinstance(rows, mmap.mmap):
            rows.madvise(mmap.MADV_DONTNEED)
        return copy


def extract(cache: FeatureCache, corpus: Corpus, part: str) -> list[tuple[Video, Integers, Rows]]:
    """Return each video's labels, the times that are predicted, and their features."""
    if form := corpus.dataset.features:
        encoder = (cache.model.card.features or form).encoder or form.encoder
        form = replace(form, width=cache.model.feature_width, encoder=encoder)
        return [form.labelled(video) for video in corpus.videos(part)]
    recordings = recordings_to_encode(cache, corpus, part)
    features = cache.features([recording.samples() for recording in recordings])
    return [(r.video, r.seconds, rows) for r, rows in zip(recordings, features, strict=True)]


def task_of_stage(config: Config) -> Task:
    """Return the task whose sequence model a stage trains. `config` is the stage's own."""
    tracks, track = Tracks.of(config), config.stages[0].options.get("track")
    for task in tracks.tasks:
        if track in (None, task.track):
            return task
    raise InputError(f"options.track: {track} is not among the tracks, {some(tracks.names)}")


def _examples(
    task: Task, classes: Classes, extracted: list[tuple[Video, Integers, Rows]]
) -> list[Example]:
    """Return the videos that have any label of a task."""
    examples = []
    for whole, seconds, features in extracted:
        video = task.labelled(whole)
        if not len(video.numbers):
            continue
        known = task.targets(video, classes, task.level)
        kind = np.int8 if known.ndim > 1 else np.int64
        targets = np.full((len(seconds), *known.shape[1:]), UNLABELLED, kind)
        targets[np.searchsorted(seconds, video.seconds)] = known
        examples.append(Example(video.id, features, targets))
    return [example for example in examples if len(example.labelled)]


class WholeVideos(Objective):
    """Trains one track's sequence model on fixed features. Each label counts alike.

    `[sequence]` gives the optimiser's settings, and the stage's own `train` keys go on top.
    """

    class Options(declared.Options):
        track: str | None = None
        """The track that the sequence model predicts; by default the first."""

    reads = ("sequence.", "train.")
    learns_from_clips = False
    on_top = True

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        model, config, settings = self.model, self.config, self.config.sequence
        self.task = task_of_stage(config)
        self.sequence = sequence = model.sequences[self.task.level]
        shared = settings.model_dump(include={"epochs", "batch_size", "lr", "loss", "loss_options"})
        shared |= {"seed": config.train.seed, "select": settings.select or config.train.select}
        own = {key: value for key, value in context.stage.train.items() if key not in CLIPS_ONLY}
        self.train = Train.model_validate(shared | {"weight_decay": WEIGHT_DECAY} | own)
        self.module, self.accumulate = sequence, 1

        cache = self.machine.feature_cache(model)
        train, val = (extract(cache, context.corpus, part) for part in ("train", "val"))
        self.criterion: Loss | None = None
        if name := self.train.loss:
            videos = [video for video, _, _ in train]
            self.criterion = create_loss(name, self.train.loss_options, model, videos, config.train)
            self.criterion.to(self.machine.device.place)
        self.training = _examples(self.task, model.card.classes, train)
        self.val = _examples(self.task, model.card.classes, val)
        if not self.training:
            raise InputError(f"tracks: no training video has a label of {self.task.track}")
        self.steps = math.ceil(len(self.training) / self.train.batch_size)
        targets = [example.targets for example in self.training]
        sequence.prepare(CopiedOnAccess([example.features for example in self.training]), targets)
        # `prepare` may have fitted the model, so the test before the run has not seen all of it.
        require_true_claim(sequence, settings.model, max(map(len, targets)))
        if self.task.is_exclusive and (stored := model.card.sequence_of(self.task.track)):
            stored.course = Course.of(targets, len(self.task.class_names(model.card.classes)))
        if not sequence.takes_steps:
            sequence.requires_grad_(False)

    @classmethod
    def check(cls, config: Config) -> None:
        settings = config.sequence
        if settings.model == "none":
            raise InputError("needs a sequence.model other than none")
        model = SEQUENCE_MODELS.find(settings.model)
        parse_options(model.Options, settings.options, "sequence.options")
        if model.reads_logits and config.data.features:
            raise InputError(f"sequence.model: {settings.model} reads a head, and no data.features")
        task = task_of_stage(config)
        if model.reads_logits and task.track != Tracks.of(config).first.track:
            raise InputError(f"sequence.model: {settings.model} serves the first track alone")
        if model.needs_one_class and not task.is_exclusive:
            raise InputError(
                f"sequence.model: {settings.model} needs one class for each second, and "
                f"{task.name} may overlap; choose another, such as tcn"
            )
        if settings.loss:
            loss_of(settings.loss, settings.loss_options, "sequence")

    @classmethod
    def unused_settings(cls, config: Config) -> Iterator[tuple[str, str]]:
        settings, own = config.sequence, config.stages[0].train
        if config.data.features:
            clip_keys = (f"data.{key}" for key in CLIP_KEYS if not key.endswith("fps"))
            for key in ("model", *clip_keys, "cache.quality", "sequence.stride"):
                yield key, "data.features gives the features directly"
        read = {"seed", *(key for key in own if key not in CLIPS_ONLY)}
        if not SEQUENCE_MODELS.find(settings.model).takes_steps:
            for key in ("epochs", "batch_size", "lr", "loss", "loss_options", "select"):
                yield f"sequence.{key}", f"{settings.model} is fitted without gradient steps"
            if settings.model in FITTED_SEQUENCE_MODELS:
                yield "train.seed", f"{settings.model} draws no random numbers"
            for key in Train.model_fields.keys() - {"seed"}:
                yield f"train.{key}", f"{settings.model} is fitted without gradient steps"
            return
        if not settings.select:
            read.add("select")
        if loss := own.get("loss", settings.loss):
            read.update(LOSSES.find(loss).train_keys)
        for key in Train.model_fields.keys() - read:
            yield f"train.{key}", "only a sequence model is trained, by the keys of [sequence]"

    @classmethod
    def create_model(cls, corpus: Corpus, start: Recogniser | None) -> Recogniser:
        start = start or create_for_training(corpus, None)
        settings = corpus.config.sequence
        start.card = start.card.model_copy(update={"stride": settings.stride or start.card.stride})
        torch.manual_seed(corpus.config.train.seed)
        start.add_sequence(task_of_stage(corpus.config), settings.model, settings.options)
        return start

    def batches(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        order = np.random.default_rng([self.train.seed, epoch]).permutation(len(self.training))
        processes, size = self.machine.processes, self.train.batch_size
        for start in range(skip * size, len(order), size):
            batch = [self.training[k] for k in order[start : start + size]]
            examples = batch[processes.rank :: processes.count]
            weight = processes.count / sum(len(example.labelled) for example in batch)
            # A process without a video repeats another's at no weight, so that it keeps in step.
            arrays = self._padded(examples, weight) if examples else self._padded(batch[:1], 0)
            yield arrays, [example.id for example in examples]

    def _padded(self, examples: Sequence[Example], weight: float) -> Arrays:
        lengths = np.array([len(example.targets) for example in examples])
        features = np.zeros((len(examples), lengths.max(), self.model.feature_width), np.float32)
        for k, example in enumerate(examples):
            features[k, : lengths[k]] = example.features
        return {
            "features": features,
            "lengths": lengths,
            "counts": np.array([len(example.labelled) for example in examples]),
            "rows": np.concatenate(
                [k * lengths.max() + t.labelled for k, t in enumerate(examples)]
            ),
            "targets": np.concatenate([example.targets[example.labelled] for example in examples]),
            "weight": np.array([weight], np.float32),
        }

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        (batch,) = batches

        def run() -> Tensor:
            logits, weighted = net(batch["features"], batch["lengths"]), []
            for stage in logits if logits.ndim == 4 else [logits]:
                for name, loss in self._summed_losses(stage, batch):
                    weighted.append(loss * batch["weight"][0])
                    self.log_terms({name: weighted[-1]})
            return torch.stack(weighted).sum()

        return [run]

    def _summed_losses(self, videos: Tensor, batch: Tensors) -> Iterator[tuple[str, Tensor]]:
        """Yield each loss on one stage's logits [B, L, C], summed over the labelled seconds."""
        level, is_exclusive = self.task.level, self.task.is_exclusive
        logits = videos.flatten(0, 1).index_select(0, batch["rows"])
        targets = batch["targets"] if is_exclusive else batch["targets"].float()
        real = torch.arange(videos.shape[1], device=videos.device) < batch["lengths"][:, None]
        outputs = {level: logits, "lengths": batch["counts"], "videos": videos, "real": real}
        name = (self.train.loss or "cross-entropy").rpartition(":")[2]
        if self.criterion:
            mean = scalar(self.criterion(outputs, {level: targets}), f"the loss {name}")
            yield name, len(logits) * mean
        elif is_exclusive:
            yield name, cross_entropy(logits, targets, reduction="sum")
        else:
            yield name, len(logits) * binary_cross_entropy_with_logits(logits, targets)
        for name, mean in own_losses(self.sequence, outputs, {level: targets}).items():
            yield name, len(logits) * mean

    def validate(self) -> float | None:
        processes, scored = self.machine.processes, {}
        for example in self.val[processes.rank :: processes.count]:
            logits = sequence_logits(self.sequence, example.features, self.machine.device)
            targets = example.targets[example.labelled]
            targets = targets.astype(bool) if targets.ndim > 1 else targets
            scored[example.id] = targets, logits.cpu().numpy()[example.labelled]
        for shard in processes.gather(scored):
            scored = scored | shard
        score = self.task.validation_score([scored[t.id] for t in self.val]) if scored else None
        return None if score is None or np.isnan(score) else score
