"""Live inference: one frame in, its scores out."""

from __future__ import annotations

import operator
import os
from bisect import bisect_left
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spirit import _native
from spirit.cuda_graphs import Replayed
from spirit.devices import Device, runtime_of
from spirit.errors import InputError
from spirit.inference.cropping import Cropper
from spirit.models.weights import load_model
from spirit.runs.folder import weights_of
from spirit.runs.trained import trust_for


class Stream:
    """Scores frames as they arrive, under the clip rule of training. Each is encoded once.

    Args:
        run: A run folder or weights file. Its sequence model, if it has one, must be causal.
        device: "auto" takes CUDA if there is one.
        precision: "auto" is bf16 on a GPU that has it, and otherwise fp32.
        trust_code: Run the user's code that the run names, such as a head.

    Attributes:
        classes: The name of each score.
        size: The (height, width) that frames are resized to, after the model's crop.
        fps: Frame numbers per second that the model was trained on.

    Raises:
        InputError: The run cannot be opened, or its model needs the whole video.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Literal["auto", "fp32", "bf16"] = "auto",
        trust_code: bool = False,
    ) -> None:
        self._device = Device.choose(runtime_of(device, precision))
        model = load_model(weights_of(Path(run)), trust_for(run, trust_code))
        self._model = model.to(self._device.place)
        card = model.card
        if not card.online:
            raise InputError(
                f"{run}: a {card.sequence} needs the whole video; use a causal sequence.model"
            )
        self.classes: list[str] = model.task.class_names(card.classes)
        self.size: tuple[int, int] = card.size
        self.fps: int = card.fps
        self._level = model.task.level
        index = torch.arange(len(card.offsets), device=self._device.place)[None]
        output = "feature" if model.sequence else self._level
        self._encode = Replayed(model.encode, self._device)
        self._decide = Replayed(
            lambda tokens: model.decide(tokens, index, bool(model.sequence))[output], self._device
        )
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far, to start on another video."""
        self._tokens: dict[int, Tensor] = {}
        self._cropper = Cropper(self._model.card.crop, self.fps)
        self._state: Any = None
        self._scores: NDArray[np.float32] | None = None

    def push(self, frame: NDArray[np.uint8], number: int) -> NDArray[np.float32]:
        """Take an RGB frame [H, W, 3] of any size, and return a score from 0 to 1 per class.

        Numbers must rise, and may leave gaps. A sequence model steps once a second, at multiples
        of `fps`; in between, its last scores are returned. Push whole frames: the model's crop is
        applied here, and "auto" finds the picture in the first 12 seconds that show one.
        """
        frame, number, card = np.asarray(frame), operator.index(number), self._model.card
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise InputError(f"a frame must be uint8 [H, W, 3], not {frame.dtype} {frame.shape}")
        if self._tokens and number <= max(self._tokens):
            raise InputError(f"frame {number} came after {max(self._tokens)}; call reset() first")
        frame = self._cropper.apply(frame, number)
        if frame.shape[:2] != self.size:
            frame = _native.resize(frame.ravel(), (frame.shape[0], frame.shape[1]), self.size)
        wanted = [number - offset for offset in card.offsets]
        self._tokens = {n: tokens for n, tokens in self._tokens.items() if n >= wanted[0]}
        self._tokens[number] = self._encode(
            torch.from_numpy(frame.reshape(1, *self.size, 3).copy())
        )
        if self._scores is None or not self._model.sequence or number % self.fps == 0:
            held = list(self._tokens)
            output = self._decide(
                torch.cat([self._tokens[held[bisect_left(held, n)]] for n in wanted])
            )
            if self._model.sequence:
                with torch.no_grad():
                    output, self._state = self._model.sequence.step(output.float(), self._state)
            self._scores = self._model.task.activate(output[0], self._level).cpu().numpy()
        return self._scores.copy()
