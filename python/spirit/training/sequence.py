"""Stage 2 for phases: learning from whole videos' features."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from spirit.datasets.records import UNLABELLED, Integers
from spirit.devices import Tensors
from spirit.inference.recordings import sequence_logits
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.training.objective import Objective, Part, Pass


@dataclass(frozen=True)
class Track:
    """A video's file of features [L, D], and its phases [L], of which some may be unlabelled."""

    id: str
    features: Path
    phases: Integers


class WholeVideos(Objective):
    def __init__(
        self,
        model: Recogniser,
        train: Sequence[Track],
        val: Sequence[Track],
        batch_size: int,
        seed: int,
        machine: Machine,
    ) -> None:
        assert model.sequence
        self.model, self.module, self.machine = model, model.sequence, machine
        self.train, self.val = ([t for t in own if (t.phases >= 0).any()] for own in (train, val))
        self.batch_size, self.seed, self.width = batch_size, seed, model.backbone.width
        self.steps = -(-len(self.train) // batch_size)
        sums, count = np.zeros((2, self.width)), sum(len(track.phases) for track in self.train)
        for track in self.train:
            features = np.load(track.features).astype(np.float64)
            sums += features.sum(axis=0), np.square(features).sum(axis=0)
        mean, squares = sums / count
        model.sequence.mean.copy_(torch.from_numpy(mean))
        model.sequence.scale.fill_(max((squares - mean**2).mean(), 1e-12) ** 0.5)

    def batches(self, epoch: int, skip: int) -> Iterator[Part]:
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        processes = self.machine.processes
        for start in range(skip * self.batch_size, len(order), self.batch_size):
            tracks = [self.train[k] for k in order[start : start + self.batch_size]]
            labelled = sum((track.phases >= 0).sum() for track in tracks)
            own = tracks[processes.rank :: processes.count]
            # A process without a video takes one unlabelled second, so that it keeps in step.
            lengths = np.array([len(track.phases) for track in own] or [1])
            features = np.zeros((len(lengths), lengths.max(), self.width), np.float32)
            phases = np.full(features.shape[:2], UNLABELLED)
            for k, track in enumerate(own):
                features[k, : lengths[k]], phases[k, : lengths[k]] = (
                    np.load(track.features),
                    track.phases,
                )
            share = np.array([processes.count / labelled], np.float32)
            arrays = {"features": features, "lengths": lengths, "phases": phases, "share": share}
            yield arrays, [track.id for track in own]

    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        (part,) = parts

        def run() -> Tensor:
            logits, phases = net(part["features"], part["lengths"]).flatten(0, 1), part["phases"]
            total = cross_entropy(
                logits, phases.flatten(), ignore_index=UNLABELLED, reduction="sum"
            )
            return total * part["share"][0]

        return [run]

    def validate(self) -> float | None:
        processes, own = self.machine.processes, {}
        for track in self.val[processes.rank :: processes.count]:
            logits = sequence_logits(self.model, np.load(track.features), self.machine.device)
            right = logits.argmax(dim=1).cpu().numpy() == track.phases
            own[track.id] = right[track.phases >= 0].mean()
        scores = [score for shard in processes.gather(own) for score in shard.values()]
        return float(np.mean(sorted(scores))) if scores else None
