"""What the training loop needs from a stage: batches, losses and a validation score."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from spirit.config import options as declared
from spirit.config.schema import Config
from spirit.datasets.corpus import Corpus
from spirit.devices import Arrays, Tensors
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.trust import Trust

# A part of a batch, and the ids of its videos.
Part = tuple[Arrays, list[str]]
# Runs forward and returns a loss, which the loop then takes backward.
Pass = Callable[[], Tensor]


@dataclass(frozen=True)
class StageContext:
    """What a stage's objective is made from. `corpus.config` has the stage's own settings."""

    model: Recogniser
    teachers: Sequence[Recogniser]
    options: Any
    corpus: Corpus
    machine: Machine
    trust: Trust

    @property
    def config(self) -> Config:
        return self.corpus.config


class Objective(ABC):
    """What one stage minimises, on which batches.

    Attributes:
        Options: What a stage may set in its `options`.
        sections: The config's sections that only this objective reads.
        teacher_counts: How many teachers it takes.
        teachers_share_clips: Whether its teachers need the student's form of clip.
        module: What is trained.
        steps: Updates per epoch.
        parts: Passes per update in this process.
    """

    Options: ClassVar[type[declared.Options]] = declared.Options
    sections: ClassVar[tuple[str, ...]] = ()
    teacher_counts: ClassVar[range] = range(1)
    teachers_share_clips: ClassVar[bool] = False
    module: nn.Module
    steps: int
    parts = 1

    @classmethod
    @abstractmethod
    def for_stage(cls, stage: StageContext) -> Objective:
        """Build the objective of a stage."""

    @property
    def state(self) -> nn.Module:
        """Everything that an update changes, and so that a stopped run must save."""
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
