"""What a fixed backbone makes of each video, computed once and kept in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spirit.data import stores
from spirit.data.joined import parts_of
from spirit.data.records import Integers, Video
from spirit.data.sampling import Recording, Sampling, recording_key, source_of
from spirit.errors import InputError, counted, log
from spirit.inference.encoding import encode_frames
from spirit.inference.kept import Kept
from spirit.inference.offline import clip_outputs
from spirit.models.recogniser import Recogniser
from spirit.progress import progress
from spirit.storage.cache import digest, entries
from spirit.storage.cache.usage import make_room, session
from spirit.training.runtime.machine import Machine


class TokensNotFinite(InputError):
    """A backbone's tokens overflow the type in which they are stored."""


class FeatureCache:
    """The tokens and features of a dataset's videos, in their backbone's folder."""

    def __init__(self, model: Recogniser, machine: Machine) -> None:
        self.model = model
        self.machine = machine
        self.sampling = Sampling.of(model.card)
        self.kept = Kept(model, machine.device)
        self.folder = self.kept.folder

    def tokens(self, recordings: Sequence[Recording]) -> list[Path]:
        """Encode every frame, and return a file of [frames, N, D] for each recording."""
        paths = {k: path for k, r in enumerate(recordings) if (path := self._find_tokens(r))}
        missing = [k for k in self._share_order(len(recordings)) if k not in paths]
        if frames := sum(len(recordings[k].frames) for k in missing):
            size = frames * self._bytes_per_frame
            log.info("Encoding %d frames once, into %.3g GB in %s", frames, size / 1e9, self.folder)
            make_room(size)
        with progress("Encoding", frames) as advance:
            for k in missing:
                paths[k] = self._produce_tokens(recordings[k], advance)
        return [paths[k] for k in range(len(recordings))]

    def tokens_if_affordable(self, recordings: Sequence[Recording]) -> list[Path | None]:
        """Return what `tokens` does if the cache has room, and else only the files that it holds.

        This is for evaluation, which reads each frame once and so can do without them.
        """
        found = [self._find_tokens(recording) for recording in recordings]
        sizes = [len(recording.frames) * self._bytes_per_frame for recording in recordings]
        needed = sum(size for size, path in zip(sizes, found, strict=True) if not path)
        place = self.folder / "entry"
        fits_budget = session.budget_gb is None or sum(sizes) <= session.budget_gb * 1e9
        if fits_budget and stores.is_writable(place) and needed <= 0.9 * stores.free_bytes(place):
            with suppress(TokensNotFinite):
                return list(self.tokens(recordings))
        return found

    def features(
        self, videos: Sequence[Video], quality: int | None, open: Callable[[], list[Recording]]
    ) -> list[tuple[Integers, Path]]:
        """Return each video's whole seconds, and a file of [seconds, D]: one feature per clip.

        The recordings are opened only if something is missing.
        """
        found = {}
        for k, video in enumerate(videos):
            key = recording_key(video, self.sampling, quality)
            if files := self._find_features(key):
                found[k] = files
        if missing := [k for k in self._share_order(len(videos)) if k not in found]:
            recordings = open()
            log.info("Extracting the features of %s", counted(len(missing), "video"))
            make_room(sum(self._feature_bytes(recordings[k]) for k in missing))
            with progress("Extracting", len(missing)) as advance:
                for k in missing:
                    found[k] = self._produce_features(recordings[k])
                    advance(1)
        return [(np.load(found[k][0]), found[k][1]) for k in range(len(videos))]

    def _share_order(self, count: int) -> list[int]:
        """Each process starts at another video, so they encode different ones."""
        processes = self.machine.processes
        return np.roll(range(count), -(count * processes.rank // processes.count)).tolist()

    def _key(self, recording: Recording) -> str:
        return recording.key or recording_key(recording.video, self.sampling, recording.quality)

    def _about(self, video: Video, quality: int | None) -> dict[str, Any]:
        backbone = {"backbone": self.model.card.architecture.name}
        return stores.describe(video, self.sampling, quality) | backbone

    # Tokens: one row for each frame.

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.model.tokeniser.is_one_token else np.float16)

    @property
    def _token_shape(self) -> tuple[int, int]:
        return self.model.tokeniser.shape

    @property
    def _bytes_per_frame(self) -> int:
        return math.prod(self._token_shape) * self._dtype.itemsize

    def _tokens_name(self, key: str) -> str:
        return f"{digest(key, self.model.tokeniser.form)}.tokens.npy"

    def _find_tokens(self, recording: Recording) -> Path | None:
        return entries.find(self.folder / self._tokens_name(self._key(recording)))

    def _produce_tokens(self, recording: Recording, advance: Callable[[int], None]) -> Path:
        path = self.folder / self._tokens_name(self._key(recording))
        about = self._about(recording.video, recording.quality)
        # Pictures can be recovered from a grid of tokens.
        sources = parts_of(source_of(recording.video, self.sampling.fps))
        return entries.produce(path, partial(self._encode, recording, advance), about, sources)

    def _encode(self, recording: Recording, advance: Callable[[int], None], path: Path) -> None:
        shape = len(recording.frames), *self._token_shape
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        dtype = getattr(torch, self._dtype.name)
        device, runtime = self.machine.device, self.machine.runtime
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for tokens in encode_frames(self.model, recording.frames, device, runtime):
                if not (rows := tokens.to("cpu", dtype).contiguous()).isfinite().all():
                    raise TokensNotFinite(
                        f"{recording.video.id}: the backbone's features are not finite in "
                        f"{self._dtype}; train.augment = 'flip' trains without storing them"
                    )
                file.write(rows.numpy().data)
                advance(len(rows))

    # Features: one row for each time that is predicted, and a file of those times.

    @property
    def _features_come_from_tokens(self) -> bool:
        """Whether to keep each frame's tokens too, for other clip forms and for training.

        Only tokens in fp32 give the features that frames would. A trained backbone's would
        seldom be used again, so they are kept only at 1 fps, where they take little room.
        """
        if self.model.backbone.sees_clips or self._dtype != np.float32:
            return False
        return self.model.fixed_tokens or self.sampling.fps == 1

    def _feature_bytes(self, recording: Recording) -> int:
        size = len(recording.seconds) * (4 * self.model.feature_width + 8)
        if self._features_come_from_tokens and not self._find_tokens(recording):
            size += len(recording.frames) * self._bytes_per_frame
        return size

    def _feature_paths(self, key: str) -> tuple[Path, Path]:
        name = self.kept.name(key)
        return self.folder / f"{name}.seconds.npy", self.folder / f"{name}.clips.npy"

    def _find_features(self, key: str) -> tuple[Path, Path] | None:
        seconds, clips = map(entries.find, self._feature_paths(key))
        return (seconds, clips) if seconds and clips else None

    def _produce_features(self, recording: Recording) -> tuple[Path, Path]:
        seconds, clips = self._feature_paths(self._key(recording))
        about = self._about(recording.video, recording.quality)
        return (
            entries.produce(seconds, lambda path: np.save(path, recording.seconds), about),
            entries.produce(clips, lambda path: np.save(path, self._extract(recording)), about),
        )

    def _extract(self, recording: Recording) -> NDArray[Any]:
        tokens = None
        if self._features_come_from_tokens:
            if not (path := self._find_tokens(recording)):
                with progress(recording.video.id, len(recording.frames)) as advance:
                    path = self._produce_tokens(recording, advance)
            tokens = np.load(path, mmap_mode="r")
        clips = recording.frames, recording.seconds, self.machine.device, self.machine.runtime
        return clip_outputs(self.model, *clips, tokens=tokens)["feature"]
