"""Where a model runs, in what precision, and how arrays get there."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import Tensor

from spirit.config.schema import Runtime
from spirit.errors import InputError

Note = TypeVar("Note")
Arrays = Mapping[str, NDArray[Any]]
Tensors = dict[str, Tensor]


def runtime_of(device: str, precision: str) -> Runtime:
    """Check the `device` and `precision` that a program has passed."""
    try:
        return Runtime.model_validate({"device": device, "precision": precision})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{fault['loc'][0]} = {fault['input']!r}: {cause}") from None


@dataclass(frozen=True)
class Device:
    place: torch.device
    bf16: bool

    @classmethod
    def choose(cls, runtime: Runtime) -> Device:
        if runtime.device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                "the device is set to cuda, but torch sees no GPU; see `spirit doctor`"
            )
        if runtime.device == "cpu" or not torch.cuda.is_available():
            return cls(torch.device("cpu"), runtime.precision == "bf16")
        local = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        if local >= torch.cuda.device_count():
            raise InputError(f"process {local} has no GPU: torch sees {torch.cuda.device_count()}")
        torch.cuda.set_device(local)
        native = runtime.precision == "auto" and torch.cuda.is_bf16_supported(False)
        return cls(torch.device("cuda", local), native or runtime.precision == "bf16")

    @property
    def is_cuda(self) -> bool:
        return self.place.type == "cuda"

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def autocast(self, cache: bool = True) -> torch.autocast:
        return torch.autocast(self.place.type, torch.bfloat16, self.bf16, cache)

    def wait(self) -> None:
        if self.is_cuda:
            torch.cuda.synchronize(self.place)

    def feed(self, batches: Iterable[tuple[Arrays, Note]]) -> Iterator[tuple[Tensors, Note]]:
        """Yield each batch's arrays as tensors here, with its note, which stays on the host.

        For a GPU, a thread pins the next batch and copies it on a stream of its own while this
        one is computed. The host never waits for the GPU.
        """
        if not self.is_cuda:
            for arrays, note in batches:
                yield {name: torch.from_numpy(array) for name, array in arrays.items()}, note
            return
        source, copies = iter(batches), torch.cuda.Stream(self.place)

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
