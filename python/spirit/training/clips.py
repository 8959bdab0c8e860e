"""Training batches of clips, as frames or as stored tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.config.schema import Config
from spirit.datasets.records import Classes, Video
from spirit.datasets.sampling import Recording
from spirit.errors import InputError, log
from spirit.loader import Augment, ClipLoader, Labels
from spirit.machine import Machine
from spirit.training.objective import Part

AUGMENTATIONS = {"randaugment": Augment(), "flip": Augment(count=0, flip=0.5), "none": None}


def labels_of(video: Video, classes: Classes, config: Config) -> Labels:
    video = video.labelled_for(config.task)
    targets: dict[str, Any] = {}
    if config.task == "phases" or config.model.phase_head:
        targets["phase"] = video.phases
    if config.task == "triplets":
        triplets = [np.flatnonzero(row).tolist() for row in np.asarray(video.triplets)]
        targets |= {"triplets": triplets, "ontology": classes.ontology}
    return Labels(video.seconds * config.data.fps, **targets)


class Clips:
    """Shuffled clips. An update's clips are the same however many processes and parts share it.

    Args:
        classes: Without them, every second ends a clip, and no label is read.
        tokens: For each recording, the file of tokens that stands in for its frames.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        classes: Classes | None,
        config: Config,
        machine: Machine,
        augment: Augment | None,
        tokens: Sequence[Path] = (),
    ) -> None:
        data, train, processes = config.data, config.train, machine.processes
        self.ids, self.tokens, self.parts = (
            [r.video.id for r in recordings],
            tokens,
            machine.runtime.accumulate,
        )
        seconds = [
            r.video.labelled_for(config.task).seconds if classes else r.seconds for r in recordings
        ]
        count, shares = sum(map(len, seconds)), processes.count * self.parts
        if train.batch_size % shares or count < shares:
            raise InputError(
                f"train.batch_size = {train.batch_size}, of {count} clips, cannot be shared "
                f"evenly by {processes.count} processes x runtime.accumulate = {self.parts}"
            )
        if count < train.batch_size:
            log.warning("There are only %d training clips, so batches are smaller", count)
        size = min(train.batch_size, count) // shares
        self.steps = count // (size * shares)
        self.loader = ClipLoader(
            [recording.frames for recording in recordings],
            data.clip_len,
            data.stride,
            size,
            shuffle=True,
            augment=augment or False,
            seed=train.seed,
            labels=[labels_of(r.video, classes, config) for r in recordings] if classes else None,
            ends=[own * data.fps for own in seconds],
            threads=machine.runtime.threads,
            rank=processes.rank,
            world_size=processes.count,
            drop_last=True,
            run_len=train.run_len,
            decode=not tokens,
        )

    def epoch(self, epoch: int, skip: int) -> Iterator[Part]:
        self.loader.load_state_dict({"epoch": epoch, "step": skip * self.parts})
        for batch in itertools.islice(self.loader, (self.steps - skip) * self.parts):
            seen = (
                {"tokens": self._stored(batch.origin)} if self.tokens else {"frames": batch.frames}
            )
            yield seen | {"index": batch.index} | batch.labels, [self.ids[k] for k in batch.video]

    def endless(self, skip: int) -> Iterator[Part]:
        """Go on from epoch to epoch, after the first `skip` updates of them all."""
        first, skip = divmod(skip, self.steps)
        for epoch in itertools.count(first):
            yield from self.epoch(epoch, skip if epoch == first else 0)

    def _stored(self, origin: NDArray[np.int64]) -> NDArray[Any]:
        # Mapped for the moment only, since a map holds its file open.
        maps = {source: np.load(self.tokens[source], "r") for source in set(origin[:, 0].tolist())}
        return np.stack([maps[source][position] for source, position in origin.tolist()])
