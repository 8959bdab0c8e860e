"""Where the work is done: the runtime settings, the device, and the other processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from spirit.config.schema import Runtime
from spirit.runtime.devices import Device, allow_tf32
from spirit.runtime.processes import Processes, joining


@dataclass(frozen=True)
class Machine:
    """Making one on a GPU sets TF32 for the process: on, unless fp32 was asked for by name."""

    runtime: Runtime
    device: Device
    processes: Processes

    def __post_init__(self) -> None:
        if self.device.is_cuda:
            allow_tf32(self.runtime.precision != "fp32")

    def under(self, runtime: Runtime) -> Machine:
        return Machine(runtime, Device.choose(runtime), self.processes)


@contextmanager
def start_machine(runtime: Runtime) -> Iterator[Machine]:
    """Choose the device, and join any other processes that `torchrun` has started."""
    device = Device.choose(runtime)
    with joining(device) as processes:
        yield Machine(runtime, device, processes)
