"""Replaying a function as a CUDA graph, which saves launching its kernels one by one."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from spirit.training.runtime import fallbacks
from spirit.training.runtime.devices import Device

WARM_UP_CALLS = 3


class CudaGraphed:
    """A function of one tensor of fixed shape, run without gradients in the device's precision.

    On a GPU the first call captures a graph, and every call replays it. If the capture fails,
    that is logged and the function runs eagerly from then on.

    Attributes:
        graph: None until a capture has succeeded.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], device: Device) -> None:
        self.function = function
        self.device = device
        self.graph: torch.cuda.CUDAGraph | None = None
        self._should_capture = device.is_cuda

    def __call__(self, argument: Tensor) -> Tensor:
        if self._should_capture:
            self._should_capture = False
            try:
                self._capture(argument)
            except RuntimeError as error:
                fallbacks.give_up(fallbacks.GRAPHS, error)
        if self.graph is None:
            return self._run(argument.to(self.device.place))
        self._argument.copy_(argument)
        self.graph.replay()
        return self._result.clone()

    def _run(self, argument: Tensor) -> Tensor:
        # A graph must not hold on to autocast's cached weights.
        with torch.no_grad(), self.device.autocast(cache=False):
            return self.function(argument)

    def _capture(self, argument: Tensor) -> None:
        place = self.device.place
        self._argument = argument.to(place, copy=True)
        side, graph = torch.cuda.Stream(place), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream(place))
        # Leaving this restores the caller's stream, which a failed capture would not.
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_CALLS):
                self._run(self._argument)
            # The program's other threads may go on using the GPU meanwhile.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                self._result = self._run(self._argument)
        torch.cuda.current_stream(place).wait_stream(side)
        self.graph = graph
