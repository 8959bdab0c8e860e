"""`spirit doctor --run`: each tuned path, against plain fp32 on the CPU.

A check returns what it found, or raises.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.torch import load_file

from spirit.config.schema import Runtime
from spirit.errors import first_line
from spirit.inference import Stream
from spirit.models.weights import save_model
from spirit.tools.doctor.small_model import (
    PLAIN,
    Mismatch,
    compare,
    forward_backward,
    random_frames,
    small_model,
)
from spirit.training.runtime import fallbacks
from spirit.training.runtime.compiling import compile_blocks, compile_head
from spirit.training.runtime.devices import Device, allow_tf32, compile_fault, gpu_fault

DDP_SECONDS = 180


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Literal["passed", "failed", "not run"]
    detail: str
    seconds: float = 0


def run_checks() -> Iterator[Outcome]:
    """Yield each path's outcome. Without a GPU, those that a CPU has are tried there."""
    fault = gpu_fault()
    device = PLAIN if fault else Device.choose(Runtime())
    no_gpu = None if device.is_cuda else "needs a GPU"
    no_bf16 = "this GPU has no bf16" if device.is_cuda and not device.bf16 else None
    gpus = torch.cuda.device_count() if device.is_cuda else 0
    if device.is_cuda:
        allow_tf32(False)
    if fault:
        yield Outcome("fp32", "failed", fault)
    else:
        yield _outcome("fp32", no_gpu, lambda: check_precision(replace(device, bf16=False)))
    yield _outcome("bf16", no_bf16, lambda: check_precision(replace(device, bf16=True)))
    yield _outcome("compile", compile_fault(device.place), lambda: check_compile(device))
    yield _outcome("copy stream", no_gpu, lambda: check_copy_stream(device))
    yield _outcome("ddp", None if gpus > 1 else "needs two GPUs", lambda: check_ddp(device, gpus))
    # Last, since a failed capture can leave CUDA unusable for this process.
    yield _outcome("graphs", no_gpu, lambda: check_graphs(device))


def check_precision(device: Device) -> str:
    results = forward_backward(small_model(device), device)
    found = compare(results, forward_backward(small_model(PLAIN), PLAIN), device)
    return f"on {device.place.type} {found}"


def check_compile(device: Device) -> str:
    model = small_model(device)
    compile_blocks(model.backbone)
    compile_head(model.head)
    results = forward_backward(model, device)
    _check_no_fallback(fallbacks.COMPILE)
    found = compare(results, forward_backward(small_model(PLAIN), PLAIN), device)
    return f"on {device.place.type} {found}"


def check_copy_stream(device: Device) -> str:
    """Keep the GPU busy while batches arrive, so that one read too early or too late would show."""
    count = 24
    size = 1 << 22 if device.is_cuda else 8
    batches = (({"values": np.full(size, k, np.int32)}, k) for k in range(count))
    busy = torch.ones(2048 if device.is_cuda else 1, device=device.place).diag()
    wrong = torch.zeros((), dtype=torch.int64, device=device.place)
    for tensors, k in device.feed(batches):
        wrong += (tensors["values"] != k).sum()
        for _ in range(50):
            busy = busy @ busy
        wrong += (tensors["values"] != k).sum()
    if wrong:
        raise Mismatch(f"{int(wrong):,} values did not arrive as they were sent")
    return f"{count} batches arrived whole"


def check_ddp(device: Device, count: int) -> str:
    """Give each process a batch. Their gradient must be the mean of the batches' gradients."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "results.safetensors")
        _torchrun(count, "spirit.tools.doctor.ddp", device.place.type, str(path))
        results = load_file(path)
    each = [forward_backward(small_model(PLAIN), PLAIN, rank) for rank in range(count)]
    expected = {name: torch.stack([one[name] for one in each]).mean(dim=0) for name in results}
    expected["logits"] = torch.cat([one["logits"] for one in each])
    return f"{count} processes {compare(results, expected, PLAIN)}"


def check_graphs(device: Device) -> str:
    """Stream some frames: in fp32, where a stale frame would show, and then as tuned."""
    with tempfile.TemporaryDirectory() as scratch:
        save_model(small_model(PLAIN), path := Path(scratch, "weights.safetensors"))
        expected = _streamed(path, PLAIN)
        tried = dict.fromkeys([replace(device, bf16=False), device])
        found = [compare(_streamed(path, one), expected, one) for one in tried]
    _check_no_fallback(fallbacks.GRAPHS)
    return "; ".join(found)


def _streamed(path: Path, device: Device) -> dict[str, torch.Tensor]:
    kind: Literal["cuda", "cpu"] = "cuda" if device.is_cuda else "cpu"
    stream = Stream(path, device=kind, precision="bf16" if device.bf16 else "fp32")
    scores = [stream.push(frame, number) for number, frame in enumerate(random_frames(0).numpy())]
    return {"logits": torch.from_numpy(np.stack(scores)).logit()}


def _torchrun(count: int, module: str, *arguments: str) -> None:
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(count)]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", module, *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            _, said = process.communicate(timeout=DDP_SECONDS)
        except subprocess.TimeoutExpired:
            # Not SIGKILL, after which torchrun could not end its workers.
            process.terminate()
            process.communicate()
            raise Mismatch(f"hung for {DDP_SECONDS} s; try NCCL_P2P_DISABLE=1") from None
    if process.returncode:
        cause = re.search(r"\w*(Error|Exception): .*", said)
        raise Mismatch(cause[0] if cause else f"torchrun ended with status {process.returncode}")


def _check_no_fallback(path: str) -> None:
    if path in fallbacks.failures:
        raise Mismatch(fallbacks.failures[path])


def _outcome(name: str, obstacle: str | None, check: Callable[[], str]) -> Outcome:
    if obstacle:
        return Outcome(name, "not run", obstacle)
    started = time.monotonic()
    try:
        detail = check()
    except Exception as error:
        return Outcome(name, "failed", first_line(error), time.monotonic() - started)
    return Outcome(name, "passed", detail, time.monotonic() - started)
