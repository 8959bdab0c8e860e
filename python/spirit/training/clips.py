"""Training batches of clips, as frames or as stored tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.config.schema import Config
from spirit.data.labels.clock import samples_at
from spirit.data.records import Video
from spirit.data.sampling import Recording
from spirit.errors import InputError, log
from spirit.inference.lookback import at_offsets
from spirit.inference.token_cache import Tokens
from spirit.loader import Augment, ClipLoader, Labels
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.devices import Arrays
from spirit.training.runtime.machine import Machine

# What one pass takes, and the ids of its videos.
MicroBatch = tuple[Arrays, list[str]]
AUGMENTATIONS = {
    "randaugment": Augment(),
    "flip": Augment(count=0, flip=0.5),
    "none": None,
    "rdv": Augment(count=0, flip=0.4, vertical_flip=0.4, autocontrast=0.5, rotate=1),
    "rit": Augment(count=0, flip=0.25, rotate=0.25, autocontrast=0.25, one_of=True),
    "selfd": Augment(count=0, flip=0.5, shift_scale_rotate=0.5, hsv=0.5),
    "curconmix": Augment(count=0, flip=0.5, shift_scale_rotate=0.5, hsv=0.5, noise=0.5),
}


def labels_of(video: Video, model: Recogniser, given: Arrays | None = None) -> Labels:
    """Return the targets of the levels that a model predicts, or those given, by sample number."""
    tracks, card = model.tracks, model.card
    video = tracks.labelled(video)
    targets: Mapping[str, Any] = given or tracks.loader_labels(
        video, card.classes, model.head.outputs
    )
    return Labels(samples_at(video.seconds, card.fps), **{**targets, **tracks.known(video)})


class Clips:
    """Shuffled clips. An update's clips are the same however many processes and passes share it.

    Args:
        model: Says which labels a batch holds. Without one, every second ends a clip.
        tokens: For each recording, the reader of tokens that stand in for its frames.
        targets: For each recording, arrays with a row per labelled second, in place of its labels.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        model: Recogniser | None,
        config: Config,
        machine: Machine,
        augment: Augment | None,
        tokens: Sequence[Tokens] = (),
        targets: Sequence[Arrays] = (),
    ) -> None:
        data, train, processes = config.data, config.train, machine.processes
        self.ids = [recording.video.id for recording in recordings]
        self.tokens = tokens
        self.accumulate = machine.runtime.accumulate
        self.offsets = model.card.offsets if model and data.lookback else []
        self.numbers = [recording.frames.numbers for recording in recordings]
        if data.lookback and not tokens:
            raise InputError("data.lookback needs cached tokens, and this stage has to read frames")
        seconds = [
            model.tracks.labelled(r.video).seconds if model else r.seconds for r in recordings
        ]
        count, shares = sum(map(len, seconds)), processes.count * self.accumulate
        if train.batch_size % shares or count < shares:
            raise InputError(
                f"train.batch_size = {train.batch_size}, of {count} clips, cannot be shared "
                f"evenly by {processes.count} processes x runtime.accumulate = {self.accumulate}"
            )
        if count < train.batch_size:
            log.warning("There are only %d training clips, so batches are smaller", count)
        size = min(train.batch_size, count) // shares
        self.steps = count // (size * shares)
        labelled = itertools.zip_longest(recordings, targets)
        self.loader = ClipLoader(
            [recording.frames for recording in recordings],
            data.clip_len,
            data.stride,
            size,
            shuffle=True,
            augment=augment or False,
            seed=train.seed,
            labels=[labels_of(r.video, model, given) for r, given in labelled] if model else None,
            ends=[samples_at(video_seconds, data.clip_fps) for video_seconds in seconds],
            threads=machine.runtime.threads,
            rank=processes.rank,
            world_size=processes.count,
            drop_last=True,
            run_len=train.run_len,
            decode=not tokens,
        )

    def epoch(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        self.loader.load_state_dict({"epoch": epoch, "step": skip * self.accumulate})
        for batch in itertools.islice(self.loader, (self.steps - skip) * self.accumulate):
            if self.offsets:
                batch = at_offsets(batch, self.numbers, self.offsets)
            arrays = {"index": batch.index} | batch.labels
            if self.tokens:
                arrays["tokens"] = self._stored(batch.origin)
            else:
                arrays["frames"] = batch.frames
            yield arrays, [self.ids[k] for k in batch.video]

    def endless(self, skip: int) -> Iterator[MicroBatch]:
        """Go on from epoch to epoch, after the first `skip` updates of them all."""
        first, skip = divmod(skip, self.steps)
        for epoch in itertools.count(first):
            yield from self.epoch(epoch, skip if epoch == first else 0)

    def _stored(self, origin: NDArray[np.int64]) -> NDArray[Any]:
        """Return the tokens of frames [U, 2], each a recording and a position in it."""
        sources, positions = origin.T
        by_source = [self.tokens[k](positions[sources == k]) for k in np.unique(sources)]
        # A frame's place when the frames are grouped by recording.
        places = np.argsort(np.argsort(sources, kind="stable"))
        return np.concatenate(by_source)[places]
