"""Where the work is done: the runtime settings, the device, and the other processes."""

from __future__ import annotations

from dataclasses import dataclass

from spirit.config.schema import Runtime
from spirit.devices import Device
from spirit.processes import Processes


@dataclass(frozen=True)
class Machine:
    runtime: Runtime
    device: Device
    processes: Processes

    def under(self, runtime: Runtime) -> Machine:
        return Machine(runtime, Device.choose(runtime), self.processes)
