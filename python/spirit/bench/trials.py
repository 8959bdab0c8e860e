"""The timings of one side of `spirit bench model`, which has a process to itself."""

from __future__ import annotations

import itertools
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from spirit.bench import baseline
from spirit.config.schema import Config
from spirit.datasets.classes import published
from spirit.datasets.records import Video
from spirit.datasets.sampling import Recording
from spirit.devices import Device
from spirit.inference import Stream
from spirit.inference.recordings import clip_outputs
from spirit.loader import ClipLoader, open_frames
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.models.weights import random_model, save_model
from spirit.processes import ALONE
from spirit.training.loop import updates
from spirit.training.optimiser import Recipe, Updater, backbone_rates
from spirit.training.supervised import Supervised
from spirit.training.tuning import tune


def gmacs(model: Recogniser, frames: int, place: torch.device) -> float:
    """Count one clip of `frames` distinct frames. As in Table 13, attention's products are not."""
    pixels = torch.zeros(frames, *model.card.size, 3, dtype=torch.uint8, device=place)
    index = torch.arange(model.card.clip_len, device=place)[None] % frames
    with FlopCounterMode(display=False) as counter:
        model.train()(model.frozen(pixels), index)
    counts = counter.get_flop_counts()["Global"]
    return (
        sum(n for op, n in counts.items() if "attention" not in str(op) and "bmm" not in str(op))
        / 2e9
    )


class Trial:
    def __init__(self, config: Config, folder: Path, plain: bool) -> None:
        if plain:
            simple = {
                "precision": "fp32",
                "compile": False,
                "accumulate": 1,
                "checkpoint_activations": False,
            }
            config = config.model_copy(update={"runtime": config.runtime.model_copy(update=simple)})
        self.config, self.folder, self.plain = config, folder, plain
        self.device = Device.choose(config.runtime)
        self.machine = Machine(config.runtime, self.device, ALONE)
        if plain and self.device.is_cuda:
            torch.set_float32_matmul_precision("high")
        classes = published(
            "cholect50" if config.data.format.startswith("cholec") else "multibypass"
        )
        assert classes.ontology
        self.model = random_model(config, classes).to(self.device.place)
        self.frames, rng = open_frames(folder, size=config.data.size), np.random.default_rng(0)
        seconds = np.arange(len(self.frames) // config.data.fps)
        triplets = rng.random((len(seconds), len(classes.ontology.triplets))) < 0.02
        video = Video("generated", folder, seconds, triplets, seconds % len(classes.phases))
        self.recording = Recording(video, self.frames, config.data.fps)

    def _mark(self) -> Any:
        """Note the time at which the device gets here, without waiting for it."""
        if not self.device.is_cuda:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _between(self, first: Any, second: Any) -> float:
        self.device.wait()
        return first.elapsed_time(second) / 1e3 if self.device.is_cuda else second - first

    def training(self, steps: int) -> dict[str, float]:
        model, train, place = self.model, self.config.train, self.device.place
        task = Supervised(
            model.train(), [self.recording], [], self.config, self.machine, needs_frames=True
        )
        batches: Iterator[Any]
        step: Callable[[Any], object]
        if self.plain:
            batches = (baseline.to_device(arrays, place) for arrays, _ in task.clips.endless(0))
            step = baseline.Trainer(task, train).step
        else:
            tune(model, self.machine)
            rates = backbone_rates(model.backbone, train.backbone_lr)
            updater = Updater(task, Recipe("bench", train, rates), self.machine)
            batches = (
                parts for k in itertools.count() for parts, _ in updates(task, self.machine, k, 0)
            )
            step = lambda parts: updater.step(parts, 0)  # noqa: E731
        for _ in range(10 if self.device.is_cuda else 1):
            step(next(batches))
        marks = []
        for _ in range(steps):
            before, batch, fetched = self._mark(), next(batches), self._mark()
            step(batch)
            marks.append((before, fetched))
        total = self._between(marks[0][0], self._mark())
        waited = sum(itertools.starmap(self._between, marks))
        return {"step_ms": 1e3 * total / steps, "data_wait": waited / total}

    @torch.no_grad()
    def evaluation(self, clips: int) -> float:
        """Return predictions per second over consecutive seconds of a video."""
        model, data, runtime = self.model.eval(), self.config.data, self.config.runtime

        def run(count: int) -> None:
            seconds = self.recording.seconds[:count]
            if not self.plain:
                clip_outputs(model, self.frames, seconds, self.device, runtime)
                return
            form = data.clip_len, data.stride, self.config.train.batch_size
            for batch in ClipLoader([self.frames], *form, ends=[seconds * data.fps]):
                pixels = torch.from_numpy(batch.frames[batch.index]).to(self.device.place)
                next(iter(baseline.forward(model, pixels).values())).cpu()

        clips = min(clips, len(self.recording.seconds))
        run(clips if self.device.is_cuda else 1)
        started = self._mark()
        run(clips)
        return clips / self._between(started, self._mark())

    @torch.no_grad()
    def latency(self, repeats: int) -> float:
        """Return the median milliseconds from a new frame on the host to its scores there."""
        clip, runtime, times = (
            self.frames.read(range(self.config.data.clip_len)),
            self.config.runtime,
            [],
        )
        if not self.plain:
            save_model(self.model, path := self.folder.with_name("weights.safetensors"))
            stream = Stream(path, device=runtime.device, precision=runtime.precision)
        for number in range(repeats + 1):
            started = time.perf_counter()
            if self.plain:
                pixels = torch.from_numpy(clip[None]).to(self.device.place)
                next(iter(baseline.forward(self.model.eval(), pixels).values())).cpu()
            else:
                stream.push(clip[-1], number)
            times.append(time.perf_counter() - started)
        return 1e3 * statistics.median(times[1:])


def run_trial(config: Config, folder: Path, plain: bool, steps: int) -> dict[str, Any]:
    trial, data = Trial(config, folder, plain), config.data
    device, model = trial.device, trial.model
    fresh = data.clip_len if plain or model.backbone.sees_clips else min(data.fps, data.clip_len)
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name()
        if device.is_cuda
        else f"CPU, {torch.get_num_threads()} threads",
        "precision": device.precision,
        "trainable_m": sum(p.numel() for p in model.parameters() if p.requires_grad) / 1e6,
        "gmacs_per_clip": gmacs(model, data.clip_len, device.place),
        "gmacs_per_prediction": gmacs(model, fresh, device.place),
    }
    results |= trial.training(steps)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    results["peak_gb"] = (torch.cuda.max_memory_reserved() if device.is_cuda else host) / 1e9
    results["eval_per_second"] = trial.evaluation(steps * (8 if plain else 64))
    return results | {"latency_ms": trial.latency(3 * steps)}
