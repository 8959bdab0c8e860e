"""Where a model runs, in what precision, and how arrays get there."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import Tensor

from spirit.config.schema import Runtime
from spirit.errors import InputError, first_line
from spirit.training.runtime import nvidia

if TYPE_CHECKING:
    from spirit.models.recogniser import Recogniser

Note = TypeVar("Note")
Arrays = Mapping[str, NDArray[Any]]
Tensors = dict[str, Tensor]

# The oldest driver for each major version of CUDA.
OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
# A smaller backbone is no quicker in bf16 on a CPU.
FEWEST_PARAMETERS_FOR_BF16 = 1_000_000
_REINSTALL = (
    "Run `./bootstrap install` on this machine, which picks a build of torch that suits it; "
    "docs/guides/gpu.md has the pip command"
)


def runtime_of(device: str, precision: str) -> Runtime:
    """Check the `device` and `precision` that a program has passed."""
    try:
        return Runtime.model_validate({"device": device, "precision": precision})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{fault['loc'][0]} = {fault['input']!r}: {cause}") from None


def allow_tf32(allowed: bool) -> None:
    """Let this process's fp32 products and convolutions use the GPU's tensor cores, or not."""
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def gpu_fault() -> str | None:
    """Return the cause and the cure, if this machine has an NVIDIA card that torch cannot use."""
    if nvidia.are_hidden():
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return _kernel_fault()
    cards = nvidia.find_cards()
    if cards.fault:
        return (
            f"this machine has an NVIDIA card, but no working driver: {cards.fault}. Install the "
            "driver and reboot, or start the container with `--gpus all` (Docker) or `--nv`"
        )
    if not cards.driver:
        return None
    build = f"torch {torch.__version__} cannot use the {cards.names[0]}"
    if not torch.version.cuda:
        return f"{build}, since it is built for the CPU alone. {_REINSTALL}"
    oldest = OLDEST_DRIVERS.get(int(torch.version.cuda.split(".")[0]), 0)
    if int(cards.driver.split(".")[0]) < oldest:
        return (
            f"{build}: CUDA {torch.version.cuda} needs driver {oldest} or later, and this machine "
            f"has {cards.driver}. {_REINSTALL}"
        )
    cause = first_line(Warning(caught[0].message)) if caught else "CUDA shows it no device"
    return f"{build}: {cause}. Check CUDA_VISIBLE_DEVICES, and that the driver is loaded"


def compile_fault(place: torch.device) -> str | None:
    """Say why `torch.compile` cannot work on a device, where that is known without trying."""
    if place.type != "cuda":
        return None
    # Triton assembles its kernels with CUDA 12, even beside a torch that is built for CUDA 11.
    driver, oldest = nvidia.find_cards().driver, OLDEST_DRIVERS[12]
    if driver and int(driver.split(".")[0]) < oldest:
        return f"Triton's kernels need driver {oldest} or later, and this machine has {driver}"
    if not driver and (torch.version.cuda or "").startswith("11."):
        return f"Triton's kernels need driver {oldest} or later, and nvidia-smi names none"
    if torch.cuda.get_device_capability(place) < (7, 0):
        return "Triton needs a card of compute capability 7.0 or later"
    return None


def _gpu_index() -> int:
    return int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))


def _kernel_fault() -> str | None:
    """Run one kernel: torch calls a card available even if it has no code for it."""
    try:
        index = _gpu_index()
        if index >= torch.cuda.device_count():
            return (
                f"process {index} has no GPU: torch sees {torch.cuda.device_count()}. "
                "Lower torchrun's --nproc-per-node"
            )
        torch.ones(1, device=f"cuda:{index}").item()
    except RuntimeError as error:
        return (
            f"torch {torch.__version__} cannot run on the GPU: {first_line(error)}. Check in "
            "nvidia-smi that the card is free and working. If it is, this build of torch probably "
            f"has no code for it. {_REINSTALL}"
        )
    return None


def cpu_has_bf16() -> bool:
    """Whether this CPU multiplies bf16 natively. Where it is emulated, it is slower than fp32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Device:
    """Where models run.

    Attributes:
        bf16: Whether whole models compute in bf16.
        bf16_when_frozen: Whether wholly frozen backbones do so, on a CPU that otherwise uses fp32.
    """

    place: torch.device
    bf16: bool
    bf16_when_frozen: bool = False

    @classmethod
    def choose(cls, runtime: Runtime) -> Device:
        """Raise `InputError`, rather than take the CPU, where a card is present and unusable."""
        when_frozen = runtime.precision == "auto" and cpu_has_bf16()
        cpu = cls(torch.device("cpu"), runtime.precision == "bf16", when_frozen)
        if runtime.device == "cpu":
            return cpu
        if fault := gpu_fault():
            raise InputError(
                f"{fault}. To use the CPU, set the device to cpu, or CUDA_VISIBLE_DEVICES=-1"
            )
        if not torch.cuda.is_available():
            if runtime.device == "cuda":
                raise InputError(
                    "the device is set to cuda, but torch sees no GPU; see `spirit doctor`"
                )
            return cpu
        local = _gpu_index()
        torch.cuda.set_device(local)
        native = runtime.precision == "auto" and torch.cuda.is_bf16_supported(False)
        return cls(torch.device("cuda", local), native or runtime.precision == "bf16")

    @property
    def is_cuda(self) -> bool:
        return self.place.type == "cuda"

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def load(self, model: Recogniser) -> Recogniser:
        """Move a model here, and choose the precision of its backbone if that is frozen."""
        parameters = sum(parameter.numel() for parameter in model.backbone.parameters())
        gains = model.fixed_tokens and parameters >= FEWEST_PARAMETERS_FOR_BF16
        model.backbone_in_bf16 = self.bf16_when_frozen and model.card.allows_bf16 and gains
        return model.to(self.place)

    def autocast(self, cache: bool = True) -> torch.autocast:
        return torch.autocast(self.place.type, torch.bfloat16, self.bf16, cache)

    def wait(self) -> None:
        if self.is_cuda:
            torch.cuda.synchronize(self.place)

    def release(self) -> None:
        """Free the models that are done with. torch's compiler leaves them in reference cycles."""
        gc.collect()
        if self.is_cuda:
            torch.cuda.empty_cache()

    def feed(self, batches: Iterable[tuple[Arrays, Note]]) -> Iterator[tuple[Tensors, Note]]:
        """Yield each batch's arrays as tensors here, with its note, which stays on the host.

        For a GPU, a thread pins the next batch and copies it on a stream of its own while this
        one is computed. The host never waits for the GPU.
        """
        if not self.is_cuda:
            for arrays, note in batches:
                yield {name: torch.from_numpy(array) for name, array in arrays.items()}, note
            return
        source = iter(batches)
        copies = torch.cuda.Stream(self.place)

        def send() -> tuple[Tensors, Note, torch.cuda.Event] | None:
            for arrays, note in source:
                with torch.cuda.device(self.place), torch.cuda.stream(copies):
                    pinned = {name: torch.from_numpy(a).pin_memory() for name, a in arrays.items()}
                    sent = {name: t.to(self.place, non_blocking=True) for name, t in pinned.items()}
                    return sent, note, copies.record_event()
            return None

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(send)
            while arrived := coming.result():
                coming = pool.submit(send)
                tensors, note, copied = arrived
                compute = torch.cuda.current_stream(self.place)
                compute.wait_event(copied)
                for tensor in tensors.values():
                    # Or the allocator could hand its memory to the next copy while it is in use.
                    tensor.record_stream(compute)
                yield tensors, note
