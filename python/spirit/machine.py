"""Where the work is done: the runtime settings, the device, and the other processes."""

from __future__ import annotations

from dataclasses import dataclass

from spirit.config.schema import Runtime
from spirit.devices import Device, allow_tf32
from spirit.processes import Processes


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
