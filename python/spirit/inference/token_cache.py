"""A backbone's tokens for single frames, which are computed once and then read from the cache.

A frame is known by its recording's content, its place in that recording, and how it was cropped
and resized. So it does not matter which command, rate or head first asked for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spirit.config.plugins import code_identity
from spirit.config.schema import Runtime
from spirit.data.labels.clock import Integers
from spirit.data.sampling import Samples
from spirit.data.sources.joined import parts_of
from spirit.errors import counted, log
from spirit.loader import ClipLoader, Frames
from spirit.models.recogniser import Recogniser
from spirit.models.tokens import Tokeniser
from spirit.models.weights import checksum
from spirit.progress import progress
from spirit.storage.cache import FEATURES, cache_folder, digest, entries
from spirit.storage.cache.budget import can_hold, make_room, make_spare_room
from spirit.storage.versions import package_versions
from spirit.training.runtime.devices import Device

# Takes positions among a recording's samples, and returns their tokens [U, N, D].
Tokens = Callable[[Integers], NDArray[Any]]
# Tokens are written in shards, so a command that is stopped loses less than one shard's work.
SHARD_FRAMES, SHARD_BYTES = 512, 128 << 20


def in_half_precision(tokens: NDArray[Any]) -> NDArray[Any]:
    """Round tokens to fp16, unless they would overflow it."""
    if tokens.dtype == np.float16:
        return tokens
    rounded = torch.from_numpy(tokens).half()
    return rounded.numpy() if rounded.isfinite().all() else tokens


class Shards:
    """Files of rows that each hold a `frame` and its `tokens`, read as one table."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)
        self._places: dict[int, tuple[int, int]] = {}
        self._dtype = np.dtype(np.float16)
        for shard, path in enumerate(paths):
            rows = np.load(path, mmap_mode="r")
            self._dtype = np.promote_types(self._dtype, rows["tokens"].dtype)
            self._shape = rows["tokens"].shape[1:]
            for row, frame in enumerate(rows["frame"].tolist()):
                self._places.setdefault(frame, (shard, row))

    def are_missing(self, frames: Integers) -> NDArray[np.bool_]:
        return ~np.isin(frames, list(self._places))

    def read(self, frames: Integers) -> NDArray[Any]:
        places = np.array([self._places[frame] for frame in frames.tolist()]).reshape(-1, 2)
        tokens = np.empty((len(frames), *self._shape), self._dtype)
        for shard in np.unique(places[:, 0]):
            is_here = places[:, 0] == shard
            # Mapped for the moment only, since a map holds its file open.
            rows = np.load(self.paths[shard], mmap_mode="r")
            tokens[is_here] = rows["tokens"][places[is_here, 1]]
        return tokens


class TokenCache:
    """Gives the tokens that a model's head reads. The backbone must not be trained meanwhile."""

    def __init__(self, model: Recogniser, device: Device, runtime: Runtime) -> None:
        self.model = model
        self.device = device
        self.runtime = runtime
        self._is_bf16 = device.bf16 or model.backbone_in_bf16
        architecture = model.card.with_code(code_identity).architecture.model_dump()
        precision = device.precision, model.backbone_in_bf16
        self._backbone = digest(
            checksum(model.backbone), architecture, precision, package_versions()
        )

    @property
    def stores_tokens(self) -> bool:
        """Whether this model's tokens are cached.

        Those of a trained backbone are seldom used again, so they are cached only if they are few.
        """
        model = self.model
        is_small = model.tokeniser.is_one_token and model.card.fps == 1
        return model.fixed_tokens or (is_small and not model.backbone.sees_clips)

    def folder(self, samples: Samples) -> Path:
        """Return the folder for all that this backbone makes of a recording."""
        return cache_folder() / FEATURES / digest(self._backbone, samples.key)

    def about(self, samples: Samples) -> dict[str, Any]:
        """Say what an entry was made from, for `spirit cache list`."""
        return samples.about | {"backbone": self.model.card.architecture.name}

    def has(self, samples: Samples, positions: Integers) -> bool:
        return not len(self._missing(samples, positions, self._shards(samples)))

    def tokens(self, samples: Samples, positions: Integers, required: bool = False) -> Tokens:
        """Encode those of the frames at `positions` that are new, and return a reader for them all.

        If the cache has no room, the reader encodes frames as they are asked for, alike.

        Args:
            required: They will be read many times, so store them even beyond the budget.
        """
        on_demand = partial(self._encode_now, samples.frames)
        if not self.stores_tokens:
            return on_demand
        shards = self._shards(samples)
        if len(missing := self._missing(samples, positions, shards)):
            size = len(missing) * self._bytes_per_frame(self.model.tokeniser.shape)
            if not (required or self.model.tokeniser.is_one_token or can_hold(size)):
                return on_demand
            folder = self.folder(samples)
            with entries.locked(folder / f"{folder.name}.tokens.npy"):
                # Another process may have encoded them while this one waited.
                shards = self._shards(samples)
                added = self._add(samples, self._missing(samples, positions, shards))
            shards = Shards([*shards.paths, *added])
        frame_ids = samples.frame_ids
        return lambda wanted: shards.read(frame_ids[wanted])

    def _name(self, samples: Samples, tokeniser: Tokeniser) -> str:
        return digest(self._backbone, samples.key, tokeniser.form)

    def _shards(self, samples: Samples) -> Shards:
        pattern = f"{self._name(samples, self.model.tokeniser)}-*.tokens.npy"
        return Shards(entries.find_all(self.folder(samples), pattern, parts_of(samples.source)))

    @staticmethod
    def _missing(samples: Samples, positions: Integers, shards: Shards) -> Integers:
        """Return one position for each frame that is not stored. Two samples may show one frame."""
        frames, firsts = np.unique(samples.frame_ids[positions], return_index=True)
        return positions[firsts[shards.are_missing(frames)]]

    def _is_stored_in_fp16(self, shape: Sequence[int]) -> bool:
        """A grid that was computed in bf16 loses next to nothing in fp16, which halves its size."""
        return self._is_bf16 and math.prod(shape) > 2 * self.model.backbone.width

    def _bytes_per_frame(self, shape: Sequence[int]) -> int:
        return math.prod(shape) * (2 if self._is_stored_in_fp16(shape) else 4)

    def _as_stored(self, tokens: Tensor) -> NDArray[Any]:
        array = tokens.to("cpu", torch.float32).contiguous().numpy()
        return in_half_precision(array) if self._is_stored_in_fp16(array.shape[1:]) else array

    def _encode(self, pixels: Tensor, tokenisers: Sequence[Tokeniser]) -> list[NDArray[Any]]:
        with torch.no_grad(), self.device.autocast():
            encoded = self.model.eval().encode_for(tokenisers, pixels)
        return [self._as_stored(tokens) for tokens in encoded]

    def _encode_now(self, frames: Frames, positions: Integers) -> NDArray[Any]:
        size, batches = self.runtime.eval_batch_size, []
        for start in range(0, len(positions), size):
            pixels = frames.read(positions[start : start + size], threads=self.runtime.threads)
            placed = torch.from_numpy(pixels).to(self.device.place)
            batches += self._encode(placed, [self.model.tokeniser])
        return np.concatenate(batches)

    def _add(self, samples: Samples, positions: Integers) -> list[Path]:
        """Encode frames, and return the new shards of this model's own tokens.

        The same pass yields the tokens that other heads read. Those are stored too, as spare
        entries, so that a second model on this backbone finds its frames encoded.
        """
        if not len(positions):
            return []
        own, others = self.model.tokeniser, self.model.other_tokenisers
        origin = self.about(samples), parts_of(samples.source)
        frame_ids, paths = samples.frame_ids[positions], []
        log.info("Encoding %s of %s", counted(len(positions), "frame"), samples.about["video"])
        with progress(samples.about["video"], len(positions)) as advance:
            for mine, *theirs in self._encode_shards(samples.frames.select(positions), advance):
                frames, frame_ids = np.split(frame_ids, [len(mine)])
                make_room(mine.nbytes)
                paths.append(entries.produce(*self._shard(samples, own, frames, mine), *origin))
                for tokeniser, tokens in zip(others, theirs, strict=True):
                    if make_spare_room(tokens.nbytes):
                        entries.offer(*self._shard(samples, tokeniser, frames, tokens), *origin)
        return paths

    def _encode_shards(
        self, frames: Frames, advance: Callable[[int], None]
    ) -> Iterator[list[NDArray[Any]]]:
        """Yield a shard's worth of tokens at a time: the model's own, and then the others."""
        tokenisers = [self.model.tokeniser, *self.model.other_tokenisers]
        size, threads = self.runtime.eval_batch_size, self.runtime.threads
        loader = ClipLoader([frames], 1, batch_size=size, threads=threads)
        batches = (({"pixels": batch.frames[batch.index[:, 0]]}, None) for batch in loader)
        pending: list[list[NDArray[Any]]] = []
        for done, (inputs, _) in enumerate(self.device.feed(batches), 1):
            pending.append(self._encode(inputs["pixels"], tokenisers))
            advance(len(inputs["pixels"]))
            held = sum(tokens.nbytes for batch in pending for tokens in batch)
            is_full = len(pending) * size >= SHARD_FRAMES or held >= SHARD_BYTES
            if is_full or done * size >= len(frames):
                yield [np.concatenate(form) for form in zip(*pending, strict=True)]
                pending = []

    def _shard(
        self, samples: Samples, tokeniser: Tokeniser, frames: Integers, tokens: NDArray[Any]
    ) -> tuple[Path, entries.Writer]:
        rows = np.empty(len(frames), [("frame", "<i8"), ("tokens", tokens.dtype, tokens.shape[1:])])
        rows["frame"], rows["tokens"] = frames, tokens
        name = f"{self._name(samples, tokeniser)}-{digest(frames.tolist())}.tokens.npy"
        return self.folder(samples) / name, partial(np.save, arr=rows)
