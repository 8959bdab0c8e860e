"""The training loop."""

from __future__ import annotations

import itertools
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from statistics import fmean

import torch

from spirit.cache import digest
from spirit.devices import Tensors
from spirit.errors import Stopped, log
from spirit.machine import Machine
from spirit.progress import progress
from spirit.runs.folder import Run
from spirit.training.checkpoint import Position, load_state, save_state
from spirit.training.journal import Journal
from spirit.training.objective import Objective
from spirit.training.optimiser import Recipe, Updater


def updates(
    task: Objective, machine: Machine, epoch: int, skip: int
) -> Iterator[tuple[list[Tensors], list[str]]]:
    """Yield the parts of each update on the device, and the ids of their videos."""
    fed = machine.device.feed(task.batches(epoch, skip))
    while group := list(itertools.islice(fed, task.parts)):
        yield [tensors for tensors, _ in group], [id for _, videos in group for id in videos]


@contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Note SIGTERM and Ctrl-C instead of acting on them. A second Ctrl-C is not deferred."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Stopped(received[0])


class Loop:
    """Trains one stage of a run, from its saved state if it has one."""

    def __init__(self, task: Objective, recipe: Recipe, run: Run, machine: Machine) -> None:
        self.task, self.recipe, self.machine = task, recipe, machine
        self.updater, self.path = Updater(task, recipe, machine), run.state(recipe.stage)
        self.position = Position()
        if self.path.exists():
            self.position = load_state(self.path, self.updater)
            where = self.position.epoch + 1, len(self.position.losses)
            log.info("%s: resuming epoch %d after step %d", recipe.stage, *where)
        self.journal = Journal(run, recipe.stage, task.steps, self.position, machine)

    def fit(self, keep: Callable[[], None]) -> None:
        """Train to the end. The writer calls `keep` whenever the weights are the best so far."""
        position, train = self.position, self.recipe.train
        with closing(self.journal):
            while position.epoch < train.epochs:
                started = time.monotonic()
                title = f"{self.recipe.stage} {position.epoch + 1}/{train.epochs}"
                # The state is saved before validation, which a resumed run then repeats. So the
                # kept weights are never ahead of a state that would not make them again.
                self._train_epoch(title)
                self._share_statistics()
                loss, val = fmean(position.losses), self.task.validate()
                score = {"val": val, "train-loss": -loss, "last": None}[train.select]
                if kept := score is None or position.best is None or score >= position.best:
                    position.best = score
                    self.machine.processes.once(keep)
                self.journal.write(train_loss=loss, val=val, kept=kept)
                scored = "" if val is None else f", validation {100 * val:.1f}"
                log.info(
                    "%s: loss %.4f%s (%.0f s)", title, loss, scored, time.monotonic() - started
                )
                position.epoch, position.losses = position.epoch + 1, []

    def _train_epoch(self, title: str) -> None:
        position, machine, steps = self.position, self.machine, self.task.steps
        skip, saved = len(position.losses), time.monotonic()
        self.task.module.train()
        with _deferring_signals() as received, progress(title, steps, skip) as advance:
            batches = updates(self.task, machine, position.epoch, skip)
            for done, (parts, videos) in enumerate(batches, skip + 1):
                step = position.epoch * steps + done - 1
                self._seed(step)
                self.journal.add(self.updater.step(parts, step), videos)
                advance(1)
                due = time.monotonic() - saved >= 60 * machine.runtime.save_minutes
                stop, due = machine.processes.anywhere(bool(received), due)
                if stop or due or done == steps:
                    self.journal.settle()
                    machine.processes.once(lambda: save_state(self.path, position, self.updater))
                    saved = time.monotonic()
                if stop:
                    log.info("%s: saved after step %d", title, done)
                    raise Stopped(received[0] if received else signal.SIGTERM)

    def _seed(self, step: int) -> None:
        parts = self.recipe.train.seed, self.recipe.stage, step, self.machine.processes.rank
        seed = int(digest(*parts)[:15], 16)
        torch.default_generator.manual_seed(seed)
        if self.machine.device.is_cuda:
            torch.cuda.manual_seed(seed)

    def _share_statistics(self) -> None:
        """Give every process the writer's BatchNorm statistics, which are the ones kept."""
        if self.machine.processes.count > 1:
            for name, buffer in self.task.module.named_buffers():
                if "running_" in name:
                    torch.distributed.broadcast(buffer, 0)
