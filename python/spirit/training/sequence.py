"""Training a sequence model on the features of whole videos."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from spirit.datasets.corpus import Corpus
from spirit.datasets.records import UNLABELLED, Integers, Video
from spirit.datasets.sampling import fit_labels
from spirit.devices import Arrays, Tensors
from spirit.inference.recordings import sequence_logits
from spirit.losses.base import Loss
from spirit.losses.create import create_loss
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.training.feature_cache import FeatureCache
from spirit.training.objective import Objective, Part, Pass, StageContext


@dataclass(frozen=True)
class Track:
    """A video's file of features [L, D], and its targets: ids [L] or flags [L, C], or else -1."""

    id: str
    features: Path
    targets: NDArray[Any]

    @property
    def labelled(self) -> Integers:
        """The rows that have a label."""
        return np.flatnonzero(self.targets.reshape(len(self.targets), -1)[:, 0] != UNLABELLED)


def extract(cache: FeatureCache, corpus: Corpus, part: str) -> list[tuple[Video, Integers, Path]]:
    """Return each video's labels, its whole seconds, and the file of their features."""
    videos, fps = corpus.videos(part), corpus.config.data.fps
    found = cache.features(videos, corpus.quality(part), lambda: corpus.recordings(part))
    return [
        (fit_labels(video, seconds, fps), seconds, path)
        for video, (seconds, path) in zip(videos, found, strict=True)
    ]


def _track(model: Recogniser, video: Video, seconds: Integers, features: Path) -> Track:
    video = model.task.labelled(video)
    known = model.task.targets(video, model.card.classes, model.task.level)
    kind = np.int8 if known.ndim > 1 else np.int64
    targets = np.full((len(seconds), *known.shape[1:]), UNLABELLED, kind)
    targets[np.searchsorted(seconds, video.seconds)] = known
    return Track(video.id, features, targets)


class WholeVideos(Objective):
    """Every labelled second of a batch of videos counts the same.

    Args:
        criterion: Takes the place of plain cross-entropy.
    """

    sections = ("sequence",)

    def __init__(
        self,
        model: Recogniser,
        train: Sequence[Track],
        val: Sequence[Track],
        batch_size: int,
        seed: int,
        machine: Machine,
        criterion: Loss | None = None,
    ) -> None:
        assert model.sequence
        self.model = model
        self.module = model.sequence
        self.train = [track for track in train if len(track.labelled)]
        self.val = [track for track in val if len(track.labelled)]
        self.batch_size = batch_size
        self.seed = seed
        self.machine = machine
        self.criterion = criterion
        self.steps = -(-len(self.train) // batch_size)
        features = [np.load(track.features, "r") for track in self.train]
        model.sequence.prepare(features, [track.targets for track in self.train])
        if not model.sequence.takes_steps:
            model.sequence.requires_grad_(False)

    @classmethod
    def for_stage(cls, stage: StageContext) -> WholeVideos:
        model, config, machine = stage.model, stage.config, stage.machine
        cache, settings = FeatureCache(model, machine), config.sequence
        train, val = (extract(cache, stage.corpus, part) for part in ("train", "val"))
        criterion = None
        if settings.loss:
            videos = [video for video, _, _ in train]
            criterion = create_loss(
                settings.loss, settings.loss_options, model, videos, config.train
            )
            criterion.to(machine.device.place)
        return cls(
            model,
            [_track(model, *stored) for stored in train],
            [_track(model, *stored) for stored in val],
            settings.batch_size,
            config.train.seed,
            machine,
            criterion,
        )

    def batches(self, epoch: int, skip: int) -> Iterator[Part]:
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        processes = self.machine.processes
        for start in range(skip * self.batch_size, len(order), self.batch_size):
            batch = [self.train[k] for k in order[start : start + self.batch_size]]
            tracks = batch[processes.rank :: processes.count]
            weight = processes.count / sum(len(track.labelled) for track in batch)
            # A process without a video repeats another's at no weight, so that it keeps in step.
            arrays = self._padded(tracks, weight) if tracks else self._padded(batch[:1], 0)
            yield arrays, [track.id for track in tracks]

    def _padded(self, tracks: Sequence[Track], weight: float) -> Arrays:
        lengths = np.array([len(track.targets) for track in tracks])
        features = np.zeros((len(tracks), lengths.max(), self.model.feature_width), np.float32)
        for k, track in enumerate(tracks):
            features[k, : lengths[k]] = np.load(track.features)
        return {
            "features": features,
            "lengths": lengths,
            "rows": np.concatenate([k * lengths.max() + t.labelled for k, t in enumerate(tracks)]),
            "targets": np.concatenate([track.targets[track.labelled] for track in tracks]),
            "weight": np.array([weight], np.float32),
        }

    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        (part,) = parts

        def run() -> Tensor:
            logits = net(part["features"], part["lengths"]).flatten(0, 1)
            labelled = logits.index_select(0, part["rows"])
            return self._summed_loss(labelled, part["targets"]) * part["weight"][0]

        return [run]

    def _summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        level, is_exclusive = self.model.task.level, self.model.task.is_exclusive
        targets = targets if is_exclusive else targets.float()
        if self.criterion:
            return len(logits) * self.criterion({level: logits}, {level: targets})
        if is_exclusive:
            return cross_entropy(logits, targets, reduction="sum")
        return len(logits) * binary_cross_entropy_with_logits(logits, targets)

    def validate(self) -> float | None:
        processes, scored = self.machine.processes, {}
        for track in self.val[processes.rank :: processes.count]:
            logits = sequence_logits(self.model, np.load(track.features), self.machine.device)
            targets = track.targets[track.labelled]
            targets = targets.astype(bool) if targets.ndim > 1 else targets
            scored[track.id] = targets, logits.cpu().numpy()[track.labelled]
        for shard in processes.gather(scored):
            scored = scored | shard
        score = (
            self.model.task.validation_score([scored[t.id] for t in self.val]) if scored else None
        )
        return None if score is None or np.isnan(score) else score
