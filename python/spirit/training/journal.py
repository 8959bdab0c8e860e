"""A stage's losses and scores, on their way to the log and to TensorBoard."""

from __future__ import annotations

import math
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from spirit.errors import InputError, some
from spirit.runs.folder import Run
from spirit.runtime.machine import Machine
from spirit.training.checkpoint import Position


class Journal:
    """Losses stay on the device until `settle`, so that a step need not wait for it."""

    def __init__(
        self, run: Run, stage: str, steps: int, position: Position, machine: Machine
    ) -> None:
        self.run = run
        self.stage = stage
        self.steps = steps
        self.position = position
        self.processes = machine.processes
        self.window = min(max(steps // 10, 10), 100)
        self.pending: list[tuple[Tensor, list[str]]] = []
        self.board = None
        if machine.runtime.tensorboard and self.processes.is_writer:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(run.folder / "tensorboard" / stage, purge_step=self.step + 1)

    @property
    def step(self) -> int:
        """The number of updates that have been settled."""
        return self.position.epoch * self.steps + len(self.position.losses)

    def add(self, loss: Tensor, videos: list[str]) -> None:
        self.pending.append((loss, videos))
        done = len(self.position.losses) + len(self.pending)
        if done % self.window == 0 or done == self.steps:
            self.settle()
            self.write(loss=fmean(self.position.losses[-self.window :]))
        elif not loss.is_cuda:
            self.settle()

    def settle(self) -> None:
        """Fetch all processes' losses, and stop at the first that is not finite."""
        if not self.pending:
            return
        losses, videos = zip(*self.pending, strict=True)
        fetched = list(zip(torch.stack(losses).tolist(), videos, strict=True))
        self.pending = []
        for update in zip(*self.processes.gather(fetched), strict=True):
            if not all(math.isfinite(loss) for loss, _ in update):
                ids = sorted({id for _, listed in update for id in listed})
                raise InputError(
                    f"{self.stage}: the loss or its gradient is not finite at step {self.step + 1} "
                    f"(epoch {self.position.epoch + 1}), on {some(ids, 16)}. Nothing after it was "
                    "saved. Check these videos, or lower the learning rate"
                )
            self.position.losses.append(fmean(loss for loss, _ in update))

    def write(self, **values: Any) -> None:
        self.position.rows.append({"epoch": self.step / self.steps, "step": self.step} | values)
        if self.processes.is_writer:
            self.run.write_log(self.stage, self.position.rows)
        if self.board:
            for name, value in values.items():
                if value is not None:
                    self.board.add_scalar(name, value, self.step)

    def close(self) -> None:
        if self.board:
            self.board.close()
