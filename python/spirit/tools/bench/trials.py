"""The timings of one side of `spirit bench model`, which has a process to itself."""

from __future__ import annotations

import gc
import itertools
import json
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spirit.config.schema import Config, Stage
from spirit.data.corpus import Corpus
from spirit.data.labels.clock import samples_at
from spirit.data.records import Video
from spirit.data.sampling import Recording
from spirit.errors import InputError, first_line
from spirit.inference import Stream
from spirit.inference.clips import clip_outputs
from spirit.loader import ClipLoader, open_frames
from spirit.models.create import random_model
from spirit.models.weights import save_model
from spirit.storage.files import write_text
from spirit.tools.bench import baseline
from spirit.tools.bench.counts import benchmark_classes, costs_of
from spirit.training.loop import updates
from spirit.training.objectives.base import Objective, StageContext, objective_of
from spirit.training.optimiser import Updater
from spirit.training.runtime import fallbacks
from spirit.training.runtime.devices import Device, allow_tf32
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE
from spirit.training.runtime.tuning import tune


class OneVideo(Corpus):
    """A corpus that trains on one open recording, and has no dataset."""

    def __init__(self, config: Config, recording: Recording) -> None:
        self.config, self.recording = config, recording

    def recordings(self, part: str) -> list[Recording]:
        return [self.recording] if part == "train" else []

    def videos(self, part: str) -> list[Video]:
        return [recording.video for recording in self.recordings(part)]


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
        self.model = self.device.load(random_model(config, classes))
        self.frames = open_frames(folder, size=config.data.size)
        rng = np.random.default_rng(0)
        seconds = np.arange(len(self.frames) // config.data.clip_fps)
        triplets = rng.random((len(seconds), len(classes.ontology.triplets))) < 0.02
        video = Video("generated", folder, seconds, triplets, seconds % len(classes.phases))
        self.recording = Recording(video, self.frames, config.data.clip_fps)

    def renew_model(self) -> None:
        """Drop what training left. Its model is compiled, and those of `spirit eval` are not."""
        del self.model
        gc.collect()
        self.model = self.device.load(random_model(self.config, self.classes))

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
        """Return the stage's objective or, if that needs other models, that of the labels."""
        (stage,) = self.config.stages
        if stage.teachers or objective_of(stage).keeps_classes:
            stage = Stage()
        corpus = OneVideo(self.config, self.recording)
        context = StageContext(stage, self.model.train(), [], corpus, self.machine)
        return objective_of(stage)(context)

    def training(self, steps: int) -> dict[str, float]:
        objective, epochs, place = self.objective(), itertools.count(), self.device.place
        batches: Iterator[Any]
        step: Callable[[Any], object]
        if self.plain:
            batches = (
                baseline.to_device(a, place) for k in epochs for a, _ in objective.batches(k, 0)
            )
            step = baseline.Trainer(objective).step
        else:
            tune(self.model, self.machine)
            batches = (update for k in epochs for update, _ in updates(objective, k, 0))
            step = partial(Updater(objective).step, step=0)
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
            for batch in ClipLoader(
                [self.frames], *form, ends=[samples_at(seconds, data.clip_fps)]
            ):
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
