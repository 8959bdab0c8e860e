"""What the training loop needs from a stage: batches, losses and a validation score."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor, nn

from spirit.devices import Arrays, Tensors

# A part of a batch, and the ids of its videos.
Part = tuple[Arrays, list[str]]
# Runs forward and returns a loss, which the loop then takes backward.
Pass = Callable[[], Tensor]


class Objective(ABC):
    """What one stage minimises, on which batches.

    Attributes:
        module: What is trained.
        steps: Updates per epoch.
        parts: Passes per update in this process.
    """

    module: nn.Module
    steps: int
    parts = 1

    @property
    def state(self) -> nn.Module:
        """Everything that an update changes."""
        return self.module

    @abstractmethod
    def batches(self, epoch: int, skip: int) -> Iterator[Part]:
        """Yield `parts` parts for each of an epoch's updates after the first `skip`."""

    @abstractmethod
    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        """Return one pass through `net`, which wraps `module`, for each part.

        Their losses are summed, and then averaged over processes.
        """

    def validate(self) -> float | None:
        """Score the validation videos, if there are any. Higher is better."""
        return None
