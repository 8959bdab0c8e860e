"""What a model makes of each recording, kept in the cache so that nothing is encoded twice."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spirit.config.plugins import code_identity
from spirit.data import stores
from spirit.data.clock import Integers, Seconds
from spirit.data.joined import Source, parts_of
from spirit.data.records import Video
from spirit.data.sampling import Sampling, recording_key
from spirit.inference.offline import Levels, outputs_from_features
from spirit.loader import Frames
from spirit.models.recogniser import Recogniser
from spirit.storage.cache import FEATURES, cache_folder, digest, entries
from spirit.storage.cache.notes import fingerprint
from spirit.training.runtime.devices import Device


def _checksum(module: torch.nn.Module) -> str:
    weights = hashlib.sha256()
    for tensor in module.state_dict().values():
        weights.update(tensor.cpu().contiguous().numpy())
    return weights.hexdigest()


class Kept:
    """One backbone's folder. It is named after the weights, so other weights never meet it."""

    def __init__(self, model: Recogniser, device: Device) -> None:
        self.model = model
        self.device = device
        self.sampling = Sampling.of(model.card)
        self._card = model.card.with_code(code_identity)
        about = self._card.architecture.model_dump(), device.precision, model.backbone_in_bf16
        self.folder = cache_folder() / FEATURES / digest(_checksum(model.backbone), about)

    @cached_property
    def _whole_head(self) -> list[object]:
        model = self.model
        return [_checksum(model.head), self._card.model.model_dump(), model.feature_is_logits]

    def name(self, key: str) -> str:
        """Name a recording's features by all that they depend on, besides the backbone."""
        model, card = self.model, self.model.card
        form = [card.size, card.label_fps, card.fps, card.clip_len, card.stride, *card.lookback]
        if model.head.feature_width or model.feature_is_logits:
            return digest(key, form, *self._whole_head)
        return digest(key, form, *[model.tokeniser.form] * (model.tokeniser.form != 1))

    def outputs(
        self, source: Source, frames: Frames, seconds: Seconds, compute: Callable[[], Levels]
    ) -> Levels:
        """Return `clip_outputs` for all of a recording's `seconds`.

        Where they follow from the features, only those are kept, under the name that training
        gives them. They then serve any model on this backbone.
        """
        key = self._key(source)
        if source.is_dir():
            key = digest(key, frames.numbers.tolist(), seconds.tolist())
        if self.model.outputs_follow_from_feature:
            path = self.folder / f"{self.name(key)}.clips.npy"
            path = self._produce(path, source, lambda file: np.save(file, compute()["feature"]))
            return outputs_from_features(self.model, np.load(path), self.device)
        path = self._outputs_path(key)
        with np.load(self._produce(path, source, lambda f: _save(f, compute()))) as arrays:
            return dict(arrays)

    def has_outputs(self, source: Source) -> bool:
        """Whether `outputs` would read nothing of a video."""
        key = self._key(source)
        paths = self.folder / f"{self.name(key)}.clips.npy", self._outputs_path(key)
        return bool(entries.find(paths[not self.model.outputs_follow_from_feature]))

    def all_features(self, source: Source) -> NDArray[np.float32] | None:
        """Return the features of all of a video's samples, if they are kept."""
        path = entries.find(self.folder / f"{self.name(self._key(source))}.clips.npy")
        return np.load(path) if path else None

    def frame_features(
        self, source: Source, frames: Integers, encode: Callable[[Integers], NDArray[Any]]
    ) -> NDArray[np.float32]:
        """Return the features of single frames of a video, by their places among all its frames.

        Args:
            encode: Takes the positions in `frames` of those that are not kept yet.
        """
        path = self.folder / f"{self.name(self._key(source))}.frames.npz"
        known, features = np.empty(0, np.int64), np.empty((0, self.model.feature_width), np.float32)
        if found := entries.find(path):
            with np.load(found) as arrays:
                known, features = arrays["frames"], arrays["features"]
        distinct, positions = np.unique(frames, return_index=True)
        if len(new := positions[~np.isin(distinct, known)]):
            order = np.argsort(known := np.append(known, frames[new]))
            known, features = known[order], np.concatenate([features, encode(new)])[order]
            arrays = {"frames": known, "features": features}
            self._produce(path, source, lambda file: _save(file, arrays), renew=True)
        return features[np.searchsorted(known, frames)]

    def _outputs_path(self, key: str) -> Path:
        name = digest(self.name(key), self._whole_head, self._card.task, self.model.gives_feature)
        return self.folder / f"{name}.outputs.npz"

    def _key(self, source: Source) -> str:
        if source.is_dir():
            return digest(fingerprint(parts_of(source)[0]), self.sampling.size, self.sampling.crop)
        return recording_key(self._video(source), self.sampling, None)

    def _video(self, source: Source) -> Video:
        return Video(source.name, parts_of(source)[0], file=source)

    def _produce(
        self, path: Path, source: Source, write: entries.Writer, renew: bool = False
    ) -> Path:
        about = stores.describe(self._video(source), self.sampling, None)
        about["backbone"] = self.model.card.architecture.name
        return entries.produce(path, write, about, parts_of(source), renew)


def _save(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)
