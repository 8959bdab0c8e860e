"""The timings of one side of `spirit bench model`, which has a process to itself."""

from __future__ import annotations

import gc
import itertools
import json
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spirit import fallbacks
from spirit.bench import baseline
from spirit.bench.counts import benchmark_classes, costs_of
from spirit.config.options import parse_options
from spirit.config.schema import Config
from spirit.datasets.clock import samples_at
from spirit.datasets.records import Video
from spirit.datasets.sampling import Recording
from spirit.devices import Device, allow_tf32
from spirit.errors import InputError, first_line
from spirit.files import write_text
from spirit.inference import Stream
from spirit.inference.recordings import clip_outputs
from spirit.loader import ClipLoader, open_frames
from spirit.machine import Machine
from spirit.models.create import random_model
from spirit.models.weights import save_model
from spirit.processes import ALONE
from spirit.training.loop import updates
from spirit.training.objective import Objective
from spirit.training.optimiser import Optimisation, Updater, backbone_rates
from spirit.training.supervised import Supervised
from spirit.training.terl import TailEnhanced, TerlOptions
from spirit.training.tuning import tune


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
        self.config = config
        self.folder = folder
        self.plain = plain
        self.device = Device.choose(config.runtime)
        self.machine = Machine(config.runtime, self.device, ALONE)
        if plain and self.device.is_cuda:
            allow_tf32(True)
        classes = benchmark_classes(config)
        assert classes.ontology
        self.classes = classes
        self.model = random_model(config, classes).to(self.device.place)
        self.frames = open_frames(folder, size=config.data.size)
        rng = np.random.default_rng(0)
        seconds = np.arange(len(self.frames) // config.data.fps)
        triplets = rng.random((len(seconds), len(classes.ontology.triplets))) < 0.02
        video = Video("generated", folder, seconds, triplets, seconds % len(classes.phases))
        self.recording = Recording(video, self.frames, config.data.fps)

    def renew_model(self) -> None:
        """Drop what training left. Its model is compiled, and those of `spirit eval` are not."""
        del self.model
        gc.collect()
        self.model = random_model(self.config, self.classes).to(self.device.place)

    def counts(self) -> dict[str, float]:
        return costs_of(self.model, shares_frames=not self.plain)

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

    def objective(self) -> Objective:
        """Return the labels' objective, which a student's step costs too. TERL's costs more."""
        model, config, videos = self.model.train(), self.config, [self.recording]
        if config.stages and config.stages[-1].objective == "terl":
            options = parse_options(TerlOptions, config.stages[-1].options, "options")
            return TailEnhanced(model, videos, [], options, config, self.machine)
        return Supervised(model, videos, [], config, self.machine, needs_frames=True)

    def training(self, steps: int) -> dict[str, float]:
        model, train, place = self.model, self.config.train, self.device.place
        objective = self.objective()
        batches: Iterator[Any]
        step: Callable[[Any], object]
        if self.plain and isinstance(objective, Supervised):
            batches = (
                baseline.to_device(arrays, place) for arrays, _ in objective.clips.endless(0)
            )
            step = baseline.Trainer(objective, train).step
        else:
            tune(model, self.machine)
            rates = backbone_rates(model.backbone, train.backbone_lr)
            updater = Updater(objective, Optimisation("bench", train, rates), self.machine)
            batches = (
                parts
                for k in itertools.count()
                for parts, _ in updates(objective, self.machine, k, 0)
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
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak = torch.cuda.max_memory_reserved() if self.device.is_cuda else host
        return {"step_ms": 1e3 * total / steps, "data_wait": waited / total, "peak_gb": peak / 1e9}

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
            for batch in ClipLoader([self.frames], *form, ends=[samples_at(seconds, data.fps)]):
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
        clip = self.frames.read(range(self.config.data.clip_len))
        runtime = self.config.runtime
        times = []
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


def run_trial(config: Config, folder: Path, plain: bool, steps: int, out: Path) -> None:
    """Write the figures to `out` as they come, so that a failure costs only those it touches."""
    trial = Trial(config, folder, plain)
    device = trial.device
    cpu = f"CPU, {torch.get_num_threads()} threads"
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if device.is_cuda else cpu,
        "precision": device.precision,
        "failed": {},
        "fallbacks": fallbacks.failures,
    }

    def evaluation() -> dict[str, float]:
        trial.renew_model()
        return {"eval_per_second": trial.evaluation(steps * (8 if plain else 64))}

    measurements: dict[str, Callable[[], dict[str, float]]] = {
        "counting": trial.counts,
        "training": lambda: trial.training(steps),
        "evaluation": evaluation,
        "latency": lambda: {"latency_ms": trial.latency(3 * steps)},
    }
    for name, measure in measurements.items():
        try:
            results |= measure()
        except InputError:
            raise
        except Exception as error:
            results["failed"][name] = first_line(error)
        write_text(out, json.dumps(results))
