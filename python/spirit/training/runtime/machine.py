"""Where the work is done: the runtime settings, the device, and the other processes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from spirit.config.schema import Runtime
from spirit.inference.feature_cache import FeatureCache
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.devices import Device, allow_tf32
from spirit.training.runtime.processes import Processes, joining

# Gets each row of a run's metrics.
Callback = Callable[[dict[str, Any]], object]


@dataclass(frozen=True)
class Machine:
    """Making one on a GPU sets TF32 for the process: on, unless fp32 was asked for by name."""

    runtime: Runtime
    device: Device
    processes: Processes
    callback: Callback | None = None

    def __post_init__(self) -> None:
        if self.device.is_cuda:
            allow_tf32(self.runtime.precision != "fp32")

    def under(self, runtime: Runtime, run: str) -> Machine:
        """Return the machine of one run of a sweep, whose rows of metrics then name it."""
        own = replace(self, runtime=runtime, device=Device.choose(runtime))
        return replace(own, callback=lambda row: self.report(row | {"run": run}))

    def feature_cache(self, model: Recogniser) -> FeatureCache:
        return FeatureCache(model, self.device, self.runtime, self.processes)

    def report(self, row: dict[str, Any]) -> None:
        if self.callback and self.processes.is_writer:
            self.callback(row)


@contextmanager
def start_machine(runtime: Runtime, callback: Callback | None = None) -> Iterator[Machine]:
    """Choose the device, and join any other processes that `torchrun` has started."""
    device = Device.choose(runtime)
    with joining(device) as processes:
        yield Machine(runtime, device, processes, callback)
