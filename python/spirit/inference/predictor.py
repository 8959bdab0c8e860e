"""Whole recordings without labels, by one run or an ensemble."""

from __future__ import annotations

import os
from fractions import Fraction
from pathlib import Path
from typing import Literal

import numpy as np

from spirit.config.schema import Runtime
from spirit.datasets.classes import class_names, difference
from spirit.datasets.records import MAX_NUMBER, Clock, Integers
from spirit.datasets.sampling import resample, whole_seconds
from spirit.devices import Device
from spirit.errors import InputError, log
from spirit.inference.recordings import clip_outputs, scores_of
from spirit.loader import Frames, open_frames
from spirit.loader._frames import as_rate
from spirit.models.card import Card
from spirit.models.weights import load_model
from spirit.predictions.scores import Scores
from spirit.runs.folder import weights_of


def open_input(path: Path, card: Card, folder_fps: float) -> tuple[Frames, Integers, Integers]:
    """Return a recording's samples, its whole seconds, and their frame numbers.

    A folder keeps its files' numbers. A video is numbered as the training set was.
    """
    frames, clock = open_frames(path, None if path.is_dir() else card.fps, card.size), card.clock
    if path.is_dir():
        if frames.numbers[-1] >= MAX_NUMBER // 1000:
            raise InputError(f"{path}: its files' numbers are too large to be frame numbers")
        rate = Fraction(as_rate(folder_fps)).limit_denominator(1001)
        clock = Clock(rate, min(clock.origin, int(frames.numbers[0])))
        frames = resample(frames, clock, card.fps)
    seconds = whole_seconds(frames, card.fps)
    if not len(seconds):
        raise InputError(f"{path}: has no frame on a whole second at {folder_fps:g} fps")
    return frames, seconds, clock.number(seconds)


class Predictor:
    """Predicts once per second of a recording. Several runs' scores are averaged.

    Args:
        *runs: Run folders or weights files, for one task and the same classes.
        device: "auto" takes CUDA if there is one.
        precision: "auto" is bf16 on a GPU that has it, and otherwise fp32.

    Attributes:
        task: "triplets" or "phases".
        classes: The name of each column of the scores.
        online: Whether each prediction depends on earlier frames alone.

    Raises:
        InputError: A run cannot be opened, or the runs do not go together.
    """

    def __init__(
        self,
        *runs: str | os.PathLike[str],
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Literal["auto", "fp32", "bf16"] = "auto",
    ) -> None:
        if not runs:
            raise InputError("a Predictor needs at least one run")
        self._runtime = Runtime(device=device, precision=precision)
        self._device = Device.choose(self._runtime)
        self._models = [load_model(weights_of(Path(run))).to(self._device.place) for run in runs]
        first = self._models[0].card
        for run, model in zip(runs, self._models, strict=True):
            tasks = model.card.task != first.task and f"{model.card.task} against {first.task}"
            if cause := tasks or difference(model.card.classes, first.classes, first.task):
                raise InputError(f"{run}: cannot be averaged with {runs[0]}: {cause}")
        self.task: str = first.task
        self.classes: list[str] = class_names(first.classes, first.task)
        self.online: bool = all(model.card.online for model in self._models)

    def predict(self, path: str | os.PathLike[str], *, folder_fps: float = 1) -> Scores:
        """Score a video file, a frame store, or a folder numbered `folder_fps` to the second.

        Raises:
            LoaderError: The recording, or one of its frames, cannot be decoded.
        """
        path, members = Path(path).expanduser(), []
        for model in reversed(self._models):
            frames, seconds, numbers = open_input(path, model.card, folder_fps)
            outputs = clip_outputs(model, frames, seconds, self._device, self._runtime)
            levels = scores_of(model, outputs, self._device)
            members.append(levels["ivt" if self.task == "triplets" else "phase"])
        if frames.ignored:
            log.warning("%s: files that are not frames were ignored (%d)", path, frames.ignored)
        return Scores(numbers, seconds, np.mean(members, axis=0))
