"""Whole recordings without labels, by one run or an ensemble."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from spirit.datasets.joined import Source
from spirit.datasets.sampling import Sampling
from spirit.datasets.unlabelled import Given, one_recording
from spirit.errors import InputError, log
from spirit.inference.decoding import Stores, decoded_once
from spirit.inference.inputs import folder_rate, open_input
from spirit.inference.offline import clip_outputs, scores_of
from spirit.models.weights import load_model
from spirit.predictions.scores import Scores
from spirit.runs.ensembles import Ensemble
from spirit.runs.trained import trust_for
from spirit.runtime.devices import Device, runtime_of


class Predictor:
    """Scores a recording at its model's rate of labels. Several runs' scores are averaged.

    Args:
        *runs: Run folders, weights files or ensembles, for one task and the same classes.
        device: "auto" takes CUDA if there is one.
        precision: "auto" is bf16 on a GPU that has it, and otherwise fp32.
        trust_code: Run the user's code that the runs name, such as a head.

    Attributes:
        task: What is predicted, such as "triplets" or "phases".
        classes: The name of each column of the scores.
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
    ) -> None:
        if not runs:
            raise InputError("a Predictor needs at least one run")
        self._runtime = runtime_of(device, precision)
        self._device = Device.choose(self._runtime)
        self._ensemble = Ensemble.of([Path(run) for run in runs])
        self._models = [
            load_model(weights, trust_for(run, trust_code)).to(self._device.place)
            for run in runs
            for weights in Ensemble.of([Path(run)]).weights
        ]
        self._ensemble.check([model.card for model in self._models])
        first, task = self._models[0].card, self._models[0].task
        self.task: str = task.name
        self.classes: list[str] = task.class_names(first.classes)
        self.label_fps: int = first.label_fps
        self.online: bool = all(model.card.online for model in self._models)

    def predict(
        self, path: Given, *, join: bool = False, folder_fps: float | None = None
    ) -> Scores:
        """Score a video file, a frame store, or a folder of numbered frames.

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
        samplings = [Sampling.of(model.card) for model in self._models]
        with decoded_once(source, samplings) as stores:
            return self._predict(source, stores, folder_fps)

    def _predict(self, source: Source, stores: Stores, folder_fps: float | None) -> Scores:
        """Read a model's samples from their store, if `stores` has one."""
        members = []
        folder_fps = folder_rate(source, self._models[0].card, folder_fps)
        for model in reversed(self._models):
            samples = stores.get(Sampling.of(model.card), source)
            frames, seconds, numbers = open_input(samples, model.card, folder_fps)
            outputs = clip_outputs(model, frames, seconds, self._device, self._runtime)
            levels = scores_of(model, outputs, self._device)
            members.append(levels[model.task.level])
        if frames.ignored:
            log.warning("%s: files that are not frames were ignored (%d)", source, frames.ignored)
        values = self._ensemble.combine(members, model.task.is_exclusive)
        return Scores(numbers, seconds, values, self.label_fps)
