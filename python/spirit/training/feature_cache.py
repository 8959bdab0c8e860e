"""What a fixed backbone makes of each video, computed once and kept in the cache."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from spirit.cache import cache_folder, digest, stamp
from spirit.config.schema import CLIP_KEYS
from spirit.datasets.records import Integers, Video
from spirit.datasets.sampling import Recording, Sampling, source_key, source_of
from spirit.errors import InputError, counted, log
from spirit.files import replacing
from spirit.inference.clips import encode_frames
from spirit.inference.recordings import clip_outputs
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.progress import progress

FOLDER = "features-v1"


def recording_key(video: Video, sampling: Sampling, quality: int | None) -> str:
    """Name the samples of a video as its files are now, without opening it."""
    path = source_of(video, sampling.fps)
    # How a folder's numbers meet time is inferred from where its labels end.
    numbering = path.is_dir() and (video.clock, video.numbers[-1:].tolist(), sampling.fps)
    return digest(source_key(video, sampling), stamp(path), numbering, path.is_file() and quality)


def read_array(path: Path) -> NDArray[Any] | None:
    """Map an array, unless it is missing or damaged."""
    try:
        return np.load(path, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError):
        return None


class FeatureCache:
    """One backbone's folder. It is named after the weights, so other weights never meet it."""

    def __init__(self, model: Recogniser, machine: Machine) -> None:
        self.model, self.machine, weights = model, machine, hashlib.sha256()
        for tensor in model.backbone.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy())
        about = model.card.architecture.model_dump(), machine.device.precision
        self.folder = cache_folder() / FOLDER / digest(weights.hexdigest(), about)
        self.sampling = Sampling(model.card.fps, model.card.size)

    def tokens(self, recordings: Sequence[Recording], quality: int | None) -> list[Path]:
        """Encode every frame, and return a file of [frames, N, D] for each recording."""
        paths = [self._tokens_path(r.video, quality) for r in recordings]
        missing = sum(
            len(r.frames) for r, p in zip(recordings, paths, strict=True) if not p.exists()
        )
        if missing:
            size = missing * self.model.grid**2 * self.model.backbone.width * self._dtype.itemsize
            log.info(
                "Encoding %d frames once, into %.3g GB in %s", missing, size / 1e9, self.folder
            )
        with progress("Encoding", missing) as advance:
            for k in self._missing(paths):
                self._encode(recordings[k], paths[k], advance)
        return paths

    def features(
        self, videos: Sequence[Video], quality: int | None, open: Callable[[], list[Recording]]
    ) -> list[tuple[Integers, Path]]:
        """Return each video's whole seconds, and a file of [seconds, D]: one feature per clip.

        The recordings are opened only if something is missing.
        """
        form = [getattr(self.model.card, key) for key in CLIP_KEYS]
        keys = [digest(recording_key(video, self.sampling, quality), form) for video in videos]
        paths = [self.folder / f"{key}.clips.npy" for key in keys]
        times = [self.folder / f"{key}.seconds.npy" for key in keys]
        for path, beside in zip(paths, times, strict=True):
            if path.exists() and read_array(beside) is None:
                path.unlink(missing_ok=True)
        if missing := sum(not path.exists() for path in paths):
            log.info("Extracting the features of %s", counted(missing, "video"))
        with progress("Extracting", missing) as advance:
            for k in self._missing(paths):
                recording = open()[k]
                features = self._extract(recording, quality)
                for path, array in ((times[k], recording.seconds), (paths[k], features)):
                    with replacing(path) as partial:
                        np.save(partial, array)
                advance(1)
        return [(np.load(beside), path) for beside, path in zip(times, paths, strict=True)]

    def _extract(self, recording: Recording, quality: int | None) -> NDArray[Any]:
        # Only tokens in fp32 give the very features that frames would.
        exact = self.model.fixed_tokens and self._dtype == np.float32
        tokens = read_array(self._tokens_path(recording.video, quality)) if exact else None
        clips = recording.frames, recording.seconds, self.machine.device, self.machine.runtime
        return clip_outputs(self.model, *clips, tokens=tokens)["feature"]

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.model.grid == 1 else np.float16)

    def _tokens_path(self, video: Video, quality: int | None) -> Path:
        key = digest(recording_key(video, self.sampling, quality), self.model.grid)
        return self.folder / f"{key}.tokens.npy"

    def _missing(self, paths: Sequence[Path]) -> Iterator[int]:
        """Yield what is left to write, locked. Processes start apart, and so share the work."""
        self.folder.mkdir(parents=True, exist_ok=True)
        processes = self.machine.processes
        for k in np.roll(range(len(paths)), -(len(paths) * processes.rank // processes.count)):
            with FileLock(paths[k].with_suffix(".lock")):
                if read_array(paths[k]) is None:
                    for left in self.folder.glob(f".*.partial.{paths[k].name}"):
                        left.unlink()
                    yield int(k)

    def _encode(self, recording: Recording, path: Path, advance: Callable[[int], None]) -> None:
        shape = len(recording.frames), self.model.grid**2, self.model.backbone.width
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        machine, kind = self.machine, getattr(torch, self._dtype.name)
        with replacing(path) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for tokens in encode_frames(
                self.model, recording.frames, machine.device, machine.runtime
            ):
                if not (rows := tokens.to("cpu", kind).contiguous()).isfinite().all():
                    raise InputError(
                        f"{recording.video.id}: the backbone's features are not finite in "
                        f"{self._dtype}; train.augment = 'flip' trains without storing them"
                    )
                file.write(rows.numpy().data)
                advance(len(rows))
