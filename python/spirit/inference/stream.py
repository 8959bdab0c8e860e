"""Live inference: one frame in, its scores out."""

from __future__ import annotations

import math
import operator
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spirit import _native
from spirit.config.plugins.trust import trusting
from spirit.errors import InputError, log
from spirit.evaluation.predictions.scores import MAX_GAP_SECONDS
from spirit.inference.cropping import Cropper
from spirit.inference.live.timing import SampleClock
from spirit.loader._clips import clip_positions
from spirit.models.weights import load_model
from spirit.storage.runs.folder import weights_of
from spirit.training.runtime.cuda_graphs import CudaGraphed
from spirit.training.runtime.devices import Device, runtime_of


class Stream:
    """Scores frames as they arrive, under the clip rule of training. Each is encoded once.

    Args:
        run: A run folder or weights file. Its sequence model, if it has one, must be causal,
            or have a causal form, as `hmm-ensemble` has.
        device: "auto" takes CUDA if there is one.
        precision: "auto" is bf16 on a GPU that has it, and for a frozen backbone on a CPU that
            has it. Otherwise it is fp32.
        trust_code: Run the user's code that the run names, such as a head.

    Attributes:
        classes: The name of each score.
        tracks: Those names for each track that it predicts, with the first.
        scores: The latest scores of each of those tracks. `push` returns the first's.
        size: The (height, width) that frames are resized to, after the model's crop.
        fps: Frame numbers per second that the model was trained on.
        label_fps: How often a second its sequence model, if it has one, steps.
        seconds: The time of the latest scores. Timed frames count from the first of them.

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
        with trusting(trust_code, run):
            model = load_model(weights_of(Path(run)))
        self._model = self._device.load(model)
        card = model.card
        card.require_input(run)
        card.require_streaming(run)
        self.classes: list[str] = model.task.class_names(card.classes)
        self.tracks: dict[str, list[str]] = model.class_names
        self.size: tuple[int, int] = card.size
        self.fps: int = card.fps
        self.label_fps: int = card.label_fps
        self._step = card.samples_per_label
        index = torch.arange(len(card.offsets), device=self._device.place)[None]
        self._encode = CudaGraphed(model.encode, self._device)
        self._run_head = CudaGraphed(
            lambda tokens: torch.cat(model.run_head_live(tokens, index), dim=1), self._device
        )
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far, to start on another video."""
        self.seconds: float | None = None
        self._tokens: dict[int, Tensor] = {}
        self._cropper = Cropper(self._model.card.crop, self.fps)
        # The state of each sequence model, by its track's level.
        self._states: dict[str, Any] = {}
        self.scores: dict[str, NDArray[np.float32]] = {}
        self._clock = SampleClock(self.fps)
        self._last_time: float | None = None
        # The last frame that came with a time, until it is encoded or the next one comes.
        self._on_screen: NDArray[np.uint8] | None = None

    def push(
        self, frame: NDArray[np.uint8], number: int | None = None, *, seconds: float | None = None
    ) -> NDArray[np.float32]:
        """Take an RGB frame [H, W, 3] of any size, and return a score from 0 to 1 per class.

        A sequence model steps `label_fps` times a second; in between, its last scores are
        returned. Push whole frames: the model's crop is applied here, and "auto" finds the picture
        in the first 12 seconds that show one.

        Args:
            frame: The picture. Give one of `number` and `seconds` with it, the same for a video.
            number: Which sample it is, at `fps` to the second. Numbers rise, and may leave gaps.
            seconds: Its time by any clock, for a source of any frame rate. Samples are then chosen
                as from a video file, and other frames return the latest scores at once.
        """
        frame = np.asarray(frame)
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise InputError(f"a frame must be uint8 [H, W, 3], not {frame.dtype} {frame.shape}")
        if self._tokens and (seconds is None) != (self._last_time is None):
            raise InputError(
                "give all frames a number, or all their seconds; or call reset() first"
            )
        if isinstance(number, float):
            raise InputError(f"a frame's number must be whole. For a time, give seconds={number}")
        if not self._tokens and self._cropper.box and frame.shape[:2] == self.size:
            log.warning(
                "This frame has the model's own size, and the model crops its frames first. If you "
                "have scaled it, the crop falls on the wrong region: push whole frames instead"
            )
        if number is not None and seconds is None:
            self._push_numbered(frame, operator.index(number))
        elif seconds is not None and number is None:
            self._push_timed(frame, float(seconds))
        else:
            raise InputError("a frame needs either its number or its seconds")
        return self.scores[self._model.task.track].copy()

    def _push_numbered(self, frame: NDArray[np.uint8], number: int) -> None:
        if self._tokens and number <= max(self._tokens):
            raise InputError(f"frame {number} came after {max(self._tokens)}; call reset() first")
        self._cache_tokens(self._tokens_of(frame, number), number)
        if self.seconds is None or not self._model.sequence or number % self._step == 0:
            self._score(number)

    def _push_timed(self, frame: NDArray[np.uint8], seconds: float) -> None:
        if not math.isfinite(seconds):
            raise InputError(f"a frame's seconds must be a number, not {seconds}")
        if self._last_time is not None and seconds < self._last_time:
            raise InputError(f"{seconds} s came after {self._last_time} s; call reset() first")
        if not self._tokens:
            # A first frame that is refused must not start the clock.
            self._cropper.apply(frame, 0)
        self._last_time = seconds
        passed, number = self._clock.advance(seconds)
        if passed:
            self._repeat_last_frame(passed[-MAX_GAP_SECONDS * self.fps :], is_latest=number is None)
        self._on_screen = frame.copy() if number is None else None
        if number is not None:
            self._push_numbered(frame, number)

    def _repeat_last_frame(self, numbers: range, is_latest: bool) -> None:
        """Give samples the frame that stayed on screen. Only a sequence model needs each scored."""
        if self._on_screen is None:
            tokens = self._tokens[max(self._tokens)]
        else:
            tokens = self._tokens_of(self._on_screen, numbers[0])
        for number in numbers:
            self._cache_tokens(tokens, number)
            if self._model.sequences and number % self._step == 0:
                # A video backbone that ran for each step that it missed would never catch up.
                is_missed = not is_latest or number + self._step <= numbers[-1]
                self._score(number, reuse=is_missed and self._model.backbone.sees_clips)
            elif not self._model.sequence and is_latest and number == numbers[-1]:
                self._score(number)

    def _tokens_of(self, frame: NDArray[np.uint8], number: int) -> Tensor:
        frame = self._cropper.apply(frame, number)
        if frame.shape[:2] != self.size:
            frame = _native.resize(frame.ravel(), (frame.shape[0], frame.shape[1]), self.size)
        return self._encode(torch.from_numpy(frame.reshape(1, *self.size, 3).copy()))

    def _cache_tokens(self, tokens: Tensor, number: int) -> None:
        earliest = number - self._model.card.offsets[0]
        self._tokens = {n: earlier for n, earlier in self._tokens.items() if n >= earliest}
        self._tokens[number] = tokens

    def _score(self, number: int, reuse: bool = False) -> None:
        """Score the clip that ends at a sample. With `reuse`, the last clip stands for it."""
        if not reuse:
            held = list(self._tokens)
            (places,) = clip_positions(held, [number], self._model.card.offsets)
            self._output = self._run_head(torch.cat([self._tokens[held[k]] for k in places]))
        model, is_step = self._model, self.seconds is None or number % self._step == 0
        outputs = self._output.split(model.live_widths, dim=1)
        for task, output in zip(model.tracks.tasks, outputs, strict=True):
            level = task.level
            if level in model.sequences:
                if not is_step:
                    continue
                with torch.no_grad():
                    state = self._states.get(level)
                    output, self._states[level] = model.sequences[level].step(output, state)
            self.scores = self.scores | {task.track: model.scores(output[0], level).cpu().numpy()}
        self.seconds = number / self.fps
