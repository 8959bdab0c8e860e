"""Our training and inference beside a plain baseline, on the same clips."""

from __future__ import annotations

import json
import multiprocessing
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from spirit.config.schema import Config
from spirit.errors import InputError, log
from spirit.evaluation.reports.tables import Table
from spirit.tools.bench.counts import COLUMNS, models_of
from spirit.tools.bench.samples import sample_folder
from spirit.tools.bench.trials import run_trial
from spirit.training.runtime.devices import Device

FRAMES = 20_000
SMALL = ("model.backbone=vit_small_patch16_dinov3_qkvb", "model.frozen_blocks=8")
# Each row's title, and whether more is better, if either is.
ROWS = {
    "trainable_m": (COLUMNS["trainable_m"], None),
    "gmacs_per_clip": (COLUMNS["gmacs_per_clip"], None),
    "gmacs_with_attention": (COLUMNS["gmacs_with_attention"], None),
    "gmacs_per_prediction": (COLUMNS["gmacs_per_prediction"], False),
    "step_ms": ("Training step, ms", False),
    "data_wait": ("Waiting for data, %", None),
    "peak_gb": ("Peak memory in training, GB", False),
    "eval_per_second": ("Evaluation, frames/s", True),
    "latency_ms": ("Latency, ms", False),
}


def measure(name: str | None, overrides: Sequence[str], steps: int | None) -> dict[str, Any]:
    """Return both sides' figures. One that could not be measured is None."""
    configs = _members(name or "allcenters", overrides)
    config = configs[0]
    on_cpu = config.runtime.device == "cpu" or not torch.cuda.is_available()
    if on_cpu:
        Device.choose(config.runtime)  # Stops if a card is present and unusable.
    if on_cpu and min(config.data.size) > 128:
        smaller = () if name else SMALL
        configs = _members(name or "allcenters", [*smaller, "train.batch_size=4", *overrides])
    steps = steps or (2 if on_cpu else 20)
    with tempfile.TemporaryDirectory() as scratch:
        folder = sample_folder(Path(scratch, "frames"), FRAMES)
        ours = _total([_measure_side("ours", member, folder, steps) for member in configs])
        if not ours:
            raise InputError("it ran out of memory; lower train.batch_size")
        baseline = _total([_measure_side("baseline", member, folder, steps) for member in configs])
    gains = {
        key: (ours[key] / baseline[key]) ** (1 if more else -1)
        for key, (_, more) in ROWS.items()
        if baseline and more is not None and ours[key] and baseline[key]
    }
    setting = {
        "backbone": " + ".join(member.model.backbone for member in configs),
        "batch_size": configs[0].train.batch_size,
        "clip_len": config.data.clip_len,
        "steps": steps,
    }
    return setting | {"ours": ours, "baseline": baseline, "gain": gains}


def _members(name: str, overrides: Sequence[str]) -> list[Config]:
    members, *others = models_of(name, overrides).values()
    if others:
        raise InputError(f"{name}: is a table; time one of its rows, or add --counts")
    return members


def _total(measured: Sequence[dict[str, Any] | None]) -> dict[str, Any] | None:
    """Return the figures of an ensemble whose members run in turn: as in Table 13, their sums."""
    members = [member for member in measured if member]
    if len(members) < len(measured):
        return None
    total = members[0] | {"failed": {k: v for m in members for k, v in m["failed"].items()}}
    combine: dict[str, Callable[[list[float]], float]] = {
        "data_wait": fmean,
        "peak_gb": max,
        "eval_per_second": lambda rates: 1 / sum(1 / rate for rate in rates),
    }
    for key in ROWS:
        values = [member[key] for member in members]
        total[key] = None if None in values else combine.get(key, sum)(values)
    return total


def _measure_side(side: str, config: Config, folder: Path, steps: int) -> dict[str, Any] | None:
    log.info("Timing %s", side)
    path = folder.with_name(f"{side}.json")
    path.unlink(missing_ok=True)
    failed = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            pool.submit(run_trial, config, folder, side == "baseline", steps, path).result()
        except (BrokenProcessPool, torch.OutOfMemoryError):
            failed["the rest"] = "it ran out of memory, or was killed; lower train.batch_size"
    results = json.loads(path.read_text()) if path.exists() else {}
    failed = results.get("failed", {}) | failed
    for name, cause in failed.items():
        log.warning("%s: %s was not measured: %s", side, name, cause)
    return dict.fromkeys(ROWS) | results | {"failed": failed} if results else None


def as_text(results: dict[str, Any]) -> str:
    def cell(side: str, key: str) -> str:
        if not results[side] or results[side][key] is None:
            return "n/a"
        return f"{results[side][key] * (100 if key == 'data_wait' else 1):,.2f}"

    gains = {key: f"{gain:.2f}x" for key, gain in results["gain"].items()}
    rows = [
        [title, cell("baseline", key), cell("ours", key), gains.get(key, "")]
        for key, (title, _) in ROWS.items()
    ]
    title = (
        f"{results['backbone']} with random weights, {results['batch_size']} clips of "
        f"{results['clip_len']}, on {results['ours']['device']}; "
        f"ours in {results['ours']['precision']}"
    )
    if paths := results["ours"]["fallbacks"]:
        title += f", without {' or '.join(paths)}"
    return Table(title, ["", "Baseline", "Ours", "Gain"], rows).text()
