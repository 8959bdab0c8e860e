"""From recordings to tokens, features and logits. Training and every command come through here.

Tokens are cached frame by frame, in `token_cache.py`. What a head makes of them is cached for a
whole recording, under a key that names the frames of every clip and the weights that read them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from spirit.config.plugins import code_identity
from spirit.config.schema import Runtime
from spirit.data.labels.clock import Integers, samples_at
from spirit.data.sampling import Samples
from spirit.data.sources.joined import parts_of
from spirit.errors import Unreadable, log
from spirit.inference.clips import Levels, clip_outputs
from spirit.inference.offline import outputs_from_features
from spirit.inference.token_cache import TokenCache, Tokens, in_half_precision
from spirit.loader import LoaderError
from spirit.loader._clips import clip_positions
from spirit.models.recogniser import Recogniser
from spirit.models.weights import checksum
from spirit.storage.cache import digest, entries
from spirit.storage.cache.budget import make_room
from spirit.training.runtime.devices import Device
from spirit.training.runtime.processes import ALONE, Processes

T = TypeVar("T")


class FeatureCache:
    """Runs a model on recordings, and computes nothing that the cache already holds.

    Under `torchrun`, every process must make the same calls, and they share the work.
    """

    def __init__(
        self, model: Recogniser, device: Device, runtime: Runtime, processes: Processes = ALONE
    ) -> None:
        self.model = model
        self.device = device
        self.runtime = runtime
        self.processes = processes
        self._frames = TokenCache(model, device, runtime)

    def training_tokens(
        self, recordings: Sequence[Samples], required: bool = False
    ) -> list[Tokens]:
        """Return a reader of each recording's tokens. Training reads a grid of them in fp16.

        Args:
            required: They are read in every epoch, so store them even beyond the budget.
        """

        def reader(samples: Samples) -> Tokens:
            tokens = self._frames.tokens(samples, np.arange(len(samples.frames)), required)
            return tokens if self.model.tokeniser.is_one_token else partial(_read_in_fp16, tokens)

        return self._for_each(recordings, reader)

    def tokens(self, samples: Samples) -> NDArray[np.float32]:
        """Return the tokens [N, tokens, D] of the frame at each of the times to predict."""
        positions = np.searchsorted(samples.frames.numbers, self._ends(samples))
        return self._frames.tokens(samples, positions)(positions).astype(np.float32, copy=False)

    def features(self, recordings: Sequence[Samples]) -> list[NDArray[np.float32]]:
        """Return what a sequence model reads of each recording: [N, D], mapped from its file."""

        def produce(samples: Samples) -> Path:
            write = partial(self._write_features, samples)
            return self._produce(self._features_path(samples), write, samples)

        return [np.load(path, mmap_mode="r") for path in self._for_each(recordings, produce)]

    def outputs(self, recordings: Sequence[Samples]) -> Iterator[Levels]:
        """Yield each recording's logits, with its `feature` if the model has one."""
        if self.model.outputs_follow_from_feature:
            for features in self.features(recordings):
                yield outputs_from_features(self.model, np.array(features), self.device)
            return
        found = [self._find_outputs(samples) for samples in recordings]
        # Machines have caches of their own, and all must take part in what any of them lacks.
        is_missing = self.processes.anywhere(*(paths is None for paths in found))
        missing = list(compress(recordings, is_missing))
        tokens = iter(self._for_each(missing, self._clip_tokens))
        for samples, paths, must_run in zip(recordings, found, is_missing, strict=True):
            if paths and not must_run:
                yield _load_outputs(*paths)
            else:
                outputs = self._run(samples, next(tokens), self.processes)
                self._store_outputs(samples, outputs)
                yield outputs

    def compute(self, samples: Samples) -> Levels:
        """Return a recording's outputs, of which only the tokens are cached."""
        return self._run(samples, self._clip_tokens(samples), ALONE)

    def must_decode(self, samples: Samples) -> bool:
        """Whether `outputs` would read any of a recording's frames."""
        if self.model.outputs_follow_from_feature:
            is_cached = self._find(self._features_path(samples), samples) is not None
        else:
            is_cached = self._find_outputs(samples) is not None
        return not (is_cached or self._frames.has(samples, self._clip_frames(samples)))

    def _for_each(self, recordings: Sequence[Samples], encode: Callable[[Samples], T]) -> list[T]:
        """Encode recordings, and then raise one error for all that could not be decoded.

        Each process starts at another recording, so that they encode different ones.
        """
        count, results, errors = len(recordings), {}, []
        first = count * self.processes.rank // self.processes.count
        for k in [*range(first, count), *range(first)]:
            try:
                results[k] = encode(recordings[k])
            except LoaderError as error:
                errors.append(error)
        if errors:
            raise errors[0] if len(errors) == 1 else Unreadable(*errors)
        return [results[k] for k in range(count)]

    def _ends(self, samples: Samples) -> Integers:
        return samples_at(samples.seconds, self.model.card.fps)

    def _clips(self, samples: Samples) -> Integers:
        """Return the positions [N, T] of each clip's frames."""
        return clip_positions(samples.frames.numbers, self._ends(samples), self.model.card.offsets)

    def _clip_frames(self, samples: Samples) -> Integers:
        """Return the frames to encode. If clips need most, all are, in the batches of training."""
        needed, count = np.unique(self._clips(samples)), len(samples.frames)
        return np.arange(count) if 2 * len(needed) >= count else needed

    def _clip_tokens(self, samples: Samples) -> Tokens | None:
        if not self._frames.stores_tokens:
            return None
        return self._frames.tokens(samples, self._clip_frames(samples))

    def _run(self, samples: Samples, tokens: Tokens | None, processes: Processes) -> Levels:
        if tokens is None:
            log.info("Encoding the clips of %s", samples.about["video"])
        frames, seconds = samples.frames, samples.seconds
        return clip_outputs(
            self.model, frames, seconds, self.device, self.runtime, processes, tokens
        )

    # The entries.

    @cached_property
    def _head(self) -> str:
        """Name the head by all that its outputs depend on."""
        model, card = self.model, self.model.card.with_code(code_identity)
        settings = card.model_dump(include={"model", "task", "further", "class_lists"})
        return digest(checksum(model.head), settings, model.feature_is_logits)

    def _path(self, samples: Samples, reader: object, ending: str) -> Path:
        folder, clips = self._frames.folder(samples), samples.frame_ids[self._clips(samples)]
        return folder / f"{digest(folder.name, clips.tolist(), reader)}.{ending}"

    def _features_path(self, samples: Samples) -> Path:
        """A clip's mean token does not depend on the head, so other models share it."""
        is_mean_token = not (self.model.head.feature_width or self.model.feature_is_logits)
        reader = self.model.tokeniser.form if is_mean_token else self._head
        return self._path(samples, reader, "features.npy")

    def _logits_path(self, samples: Samples) -> Path:
        return self._path(samples, self._head, "logits.npz")

    def _find(self, path: Path, samples: Samples) -> Path | None:
        return entries.find(path, parts_of(samples.source))

    def _produce(self, path: Path, write: entries.Writer, samples: Samples) -> Path:
        return entries.produce(path, write, self._frames.about(samples), parts_of(samples.source))

    def _write_features(self, samples: Samples, path: Path) -> None:
        features = self.compute(samples)["feature"]
        make_room(features.nbytes)
        np.save(path, features)

    def _find_outputs(self, samples: Samples) -> list[Path] | None:
        paths = [self._logits_path(samples)]
        if self.model.gives_feature:
            paths.append(self._features_path(samples))
        found = [place for path in paths if (place := self._find(path, samples))]
        return found if len(found) == len(paths) else None

    def _store_outputs(self, samples: Samples, outputs: Levels) -> None:
        make_room(sum(rows.nbytes for rows in outputs.values()))
        logits: dict[str, Any] = {level: outputs[level] for level in self.model.head.outputs}
        self._produce(self._logits_path(samples), lambda path: np.savez(path, **logits), samples)
        if self.model.gives_feature:
            write = partial(np.save, arr=outputs["feature"])
            self._produce(self._features_path(samples), write, samples)


def _read_in_fp16(tokens: Tokens, positions: Integers) -> NDArray[Any]:
    return in_half_precision(tokens(positions))


def _load_outputs(logits: Path, features: Path | None = None) -> Levels:
    with np.load(logits) as arrays:
        outputs = dict(arrays)
    if features:
        outputs["feature"] = np.load(features)
    return outputs
