"""A stage's losses and scores, on their way to the log, TensorBoard and the callback."""

from __future__ import annotations

import math
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from spirit.errors import InputError, some
from spirit.storage.runs.folder import Run
from spirit.training.checkpoint import Position
from spirit.training.runtime.machine import Machine


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row.get(name, 0) for row in rows) for name in names}


class Journal:
    """Losses stay on the device until `settle`, so that a step need not wait for it."""

    def __init__(
        self, run: Run, stage: str, steps: int, position: Position, machine: Machine
    ) -> None:
        self.run = run
        self.stage = stage
        self.steps = steps
        self.position = position
        self.machine = machine
        self.processes = machine.processes
        self.window = min(max(steps // 10, 10), 100)
        self.pending: list[tuple[Tensor, dict[str, Tensor], list[str]]] = []
        self.board = None
        if machine.runtime.tensorboard and self.processes.is_writer:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(run.folder / "tensorboard" / stage, purge_step=self.step + 1)

    @property
    def step(self) -> int:
        """The number of updates that have been settled."""
        return self.position.epoch * self.steps + len(self.position.losses)

    def add(self, loss: Tensor, terms: dict[str, Tensor], videos: list[str]) -> None:
        self.pending.append((loss, terms if len(terms) > 1 else {}, videos))
        done = len(self.position.losses) + len(self.pending)
        if done % self.window == 0 or done == self.steps:
            self.settle()
            named = {f"loss/{name}": mean for name, mean in _means(self.position.terms).items()}
            self.write(loss=fmean(self.position.losses[-self.window :]), **named)
        elif not loss.is_cuda:
            self.settle()

    def settle(self) -> None:
        """Fetch all processes' losses, and stop at the first that is not finite."""
        if not self.pending:
            return
        losses, terms, videos = zip(*self.pending, strict=True)
        values = iter(torch.stack([*losses, *(v for own in terms for v in own.values())]).tolist())
        totals = [next(values) for _ in losses]
        named = [{name: next(values) for name in own} for own in terms]
        fetched = list(zip(totals, named, videos, strict=True))
        self.pending = []
        for update in zip(*self.processes.gather(fetched), strict=True):
            if not all(math.isfinite(loss) for loss, _, _ in update):
                ids = sorted({id for _, _, listed in update for id in listed})
                raise InputError(
                    f"{self.stage}: the loss or its gradient is not finite at step {self.step + 1} "
                    f"(epoch {self.position.epoch + 1}), on {some(ids, 16)}. Nothing after it was "
                    "saved. Check these videos, or lower the learning rate"
                )
            self.position.losses.append(fmean(loss for loss, _, _ in update))
            self.position.terms.append(_means([own for _, own, _ in update]))
            del self.position.terms[: -self.window]

    def write(self, **values: Any) -> None:
        self.position.rows.append({"epoch": self.step / self.steps, "step": self.step} | values)
        if self.processes.is_writer:
            self.run.write_log(self.stage, self.position.rows)
        self.machine.report({"stage": self.stage} | self.position.rows[-1])
        if self.board:
            for name, value in values.items():
                if value is not None:
                    self.board.add_scalar(name, value, self.step)

    def close(self) -> None:
        if self.board:
            self.board.close()
