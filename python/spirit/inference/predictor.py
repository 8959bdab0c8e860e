"""Whole recordings without labels, by one run or an ensemble."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Literal

from spirit.config.plugins.trust import trusting
from spirit.data.clock import Seconds, samples_at
from spirit.data.features import is_features
from spirit.data.joined import Source, parts_of
from spirit.data.sampling import Sampling
from spirit.data.unlabelled import Given, one_recording
from spirit.errors import InputError, log
from spirit.evaluation.predictions.scores import Scores
from spirit.inference.decoding import Stores, decoded_once
from spirit.inference.inputs import folder_rate, open_input
from spirit.inference.kept import Kept
from spirit.inference.offline import (
    Levels,
    clip_outputs,
    outputs_from_features,
    scores_of,
    unfamiliarity,
)
from spirit.inference.skimming import coarse_step, skimmed_features
from spirit.loader import Frames
from spirit.models.weights import load_model
from spirit.storage.cache.usage import session
from spirit.storage.runs.ensembles import Ensemble
from spirit.training.runtime.devices import Device, runtime_of


class Predictor:
    """Scores a recording at its model's rate of labels. Several runs' scores are averaged.

    Args:
        *runs: Run folders, weights files or ensembles, for one task and the same classes.
        device: "auto" takes CUDA if there is one.
        precision: "auto" is bf16 on a GPU that has it, and otherwise fp32.
        trust_code: Run the user's code that the runs name, such as a head.
        look_every: For `hmm-ensemble`: the seconds between its first, coarse looks at a video. By
            default that follows from its briefest phase. With 1, it looks at every second.

    Attributes:
        task: What is predicted, such as "triplets" or "phases".
        classes: The name of each column of the scores.
        tracks: Those names for each track that it predicts, with the first.
        label_fps: Predictions per second.
        online: Whether each prediction depends on earlier frames alone.

    Raises:
        InputError: A run cannot be opened, or the runs do not go together.
    """

    def __init__(
        self,
        *runs: str | os.PathLike[str],
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Literal["auto", "fp32", "bf16"] = "auto",
        trust_code: bool = False,
        look_every: float | None = None,
    ) -> None:
        if not runs:
            raise InputError("a Predictor needs at least one run")
        self._runtime = runtime_of(device, precision)
        self._device = Device.choose(self._runtime)
        self._ensemble = Ensemble.of([Path(run) for run in runs])
        with trusting(trust_code, *runs):
            self._models = [
                self._device.load(load_model(weights)) for weights in self._ensemble.weights
            ]
        self._ensemble.check([model.card for model in self._models])
        self._kept = [Kept(model, self._device) for model in self._models]
        self._look_every = look_every
        first, task = self._models[0].card, self._models[0].task
        self.task: str = task.name
        self.classes: list[str] = task.class_names(first.classes)
        self.tracks: dict[str, list[str]] = self._models[0].class_names
        self.label_fps: int = first.label_fps
        self.online: bool = all(model.card.online for model in self._models)

    def predict(
        self, path: Given, *, join: bool = False, folder_fps: float | None = None
    ) -> Scores:
        """Score a video file, a frame store, a folder of numbered frames, or a file of features.

        Args:
            path: The recording. A list of videos is its parts.
            join: The videos of a folder are one recording, as with `spirit predict --join`.
            folder_fps: How many file numbers make a second in a folder. By default, as many as
                in the training set; files numbered one by one are taken as one a second.

        Raises:
            InputError: A folder's numbers could be seconds or frames, without `folder_fps`.
            LoaderError: The recording, or one of its frames, cannot be decoded.
        """
        source = one_recording(path, join)
        with decoded_once(source, self._samplings(source)) as stores:
            return self._predict(source, stores, folder_fps)

    def _samplings(self, source: Source) -> list[Sampling]:
        """Return what the models would decode all of a video for."""
        return [
            kept.sampling
            for kept in self._kept
            if source.is_file() and not (kept.model.skims or kept.has_outputs(source))
        ]

    def _predict(self, source: Source, stores: Stores, folder_fps: float | None) -> Scores:
        """Read a model's samples from their store, if `stores` has one."""
        members, strangest, ignored = [], 0.0, 0
        folder_fps = folder_rate(source, self._models[0].card, folder_fps)
        # Features are small beside frames, so nothing is removed to make room for them.
        with session.running(session.budget_gb or 0):
            for kept in reversed(self._kept):
                model = kept.model
                model.card.require_input(source, is_features(source))
                if form := model.card.features:
                    seconds, rows = form.read(parts_of(source)[0])
                    numbers = model.card.clock.number(
                        samples_at(seconds, form.label_fps), form.label_fps
                    )
                    outputs = outputs_from_features(model, rows, self._device)
                else:
                    samples = source if model.skims else stores.get(kept.sampling, source)
                    frames, seconds, numbers = open_input(samples, model.card, folder_fps)
                    outputs, ignored = self._outputs(kept, source, frames, seconds), frames.ignored
                members.append(scores_of(model, outputs, self._device))
                strangest = max(strangest, unfamiliarity(model, outputs, self._device))
        if ignored:
            log.warning("%s: files that are not frames were ignored (%d)", source, ignored)
        values = {
            task.track: self._ensemble.combine([m[task.level] for m in members], task.is_exclusive)
            for task in model.tracks.tasks
        }
        first = values.pop(model.task.track)
        return Scores(numbers, seconds, first, self.label_fps, strangest, values)

    def _outputs(self, kept: Kept, source: Source, frames: Frames, seconds: Seconds) -> Levels:
        model, device, runtime = kept.model, self._device, self._runtime
        if (step := coarse_step(model, frames, self._look_every)) > 1:
            features = skimmed_features(kept, source, frames, step, runtime)
            return outputs_from_features(model, features, device)
        compute = partial(clip_outputs, model, frames, seconds, device, runtime)
        return kept.outputs(source, frames, seconds, compute)
