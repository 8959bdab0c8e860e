"""The training loop."""

from __future__ import annotations

import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from statistics import fmean

import torch

from spirit.errors import Stopped, Unreadable, log
from spirit.loader import LoaderError
from spirit.progress import progress
from spirit.storage.cache import digest
from spirit.storage.runs.folder import Run
from spirit.training.checkpoint import Position, load_state, save_state
from spirit.training.journal import Journal
from spirit.training.objectives.base import Objective
from spirit.training.optimiser import Updater
from spirit.training.runtime.devices import Tensors

# The micro-batches of one update, and the ids of their videos.
Update = tuple[list[Tensors], list[str]]


def updates(objective: Objective, epoch: int, skip: int) -> Iterator[Update]:
    """Yield the micro-batches of each update on the device, and the ids of their videos."""
    fed = objective.machine.device.feed(objective.batches(epoch, skip))
    while group := list(itertools.islice(fed, objective.accumulate)):
        yield [tensors for tensors, _ in group], [id for _, videos in group for id in videos]


def _next_update(batches: Iterator[Update]) -> tuple[Update | None, LoaderError | None]:
    """Return the next update, if there is one, and the loader's error, if it has one."""
    try:
        return next(batches, None), None
    except LoaderError as error:
        return None, error


@contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Note SIGTERM and Ctrl-C instead of acting on them. A second Ctrl-C is not deferred."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    # Only the main thread gets signals, and only it may set their handlers.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Stopped(received[0])


class Loop:
    """Trains one stage of a run, from its saved state if it has one."""

    def __init__(self, objective: Objective, run: Run) -> None:
        self.objective = objective
        self.machine = objective.machine
        self.updater = Updater(objective)
        self.path = run.state(objective.name)
        self.position = self._resume() if self.path.exists() else Position()
        self._note_validation_videos(run)
        self.journal = Journal(run, objective.name, objective.steps, self.position, self.machine)

    def fit(self, save_best: Callable[[], None]) -> None:
        """Train to the end. The writer calls `save_best` after each epoch that is the best yet."""
        position, train = self.position, self.objective.train
        with closing(self.journal):
            while position.epoch < train.epochs:
                started = time.monotonic()
                title = f"{self.objective.name} {position.epoch + 1}/{train.epochs}"
                # The state is saved before validation, which a resumed run then repeats. So the
                # best weights are never ahead of a state that would not make them again.
                self._train_epoch(title)
                self._share_statistics()
                loss = fmean(position.losses)
                with self._averaged_weights():
                    val = self.objective.validate()
                    score = {"val": val, "train-loss": -loss, "last": None}[train.select]
                    is_best = score is None or position.best is None or score >= position.best
                    if is_best:
                        position.best = score
                        self.machine.processes.once(save_best)
                self.journal.write(train_loss=loss, val=val, kept=is_best)
                scored = "" if val is None else f", validation {100 * val:.1f}"
                log.info(
                    "%s: loss %.4f%s (%.0f s)", title, loss, scored, time.monotonic() - started
                )
                position.epoch, position.losses, position.terms = position.epoch + 1, [], []

    @contextmanager
    def _averaged_weights(self) -> Iterator[None]:
        """Put the averaged weights in place of the latest, if there is an average."""
        if not self.updater.average:
            yield
            return
        with self.updater.average.applied():
            self._share_statistics()
            yield

    def _train_epoch(self, title: str) -> None:
        """Take the epoch's remaining steps. Save at its end, when due, and before any stop."""
        position, machine, steps = self.position, self.machine, self.objective.steps
        skip = len(position.losses)
        saved = time.monotonic()
        self.objective.module.train()
        with _deferring_signals() as received, progress(title, steps, skip) as advance:
            batches = updates(self.objective, position.epoch, skip)
            for done in range(skip, steps + 1):
                # The batch comes first, so that all processes hear of an error before any steps.
                update, error = _next_update(batches)
                due = time.monotonic() - saved >= 60 * machine.runtime.save_minutes
                stop, failed, due = machine.processes.anywhere(bool(received), bool(error), due)
                if stop or failed or (done > skip and (due or done == steps)):
                    self.journal.settle()
                    machine.processes.once(self._save)
                    saved = time.monotonic()
                if stop or failed:
                    log.info("%s: saved after step %d", title, done)
                if failed:
                    raise Unreadable(*filter(None, machine.processes.gather(error)))
                if stop:
                    raise Stopped(received[0] if received else signal.SIGTERM)
                if update:
                    micro_batches, videos = update
                    step = position.epoch * steps + done
                    self._seed(step)
                    loss = self.updater.step(micro_batches, step)
                    self.journal.add(loss, self.objective.logged_terms, videos)
                    advance(1)

    def _save(self) -> None:
        save_state(self.path, self.position, self.updater)

    def _resume(self) -> Position:
        position = load_state(self.path, self.updater)
        # An epoch is shorter once a training video has been dropped.
        del position.losses[self.objective.steps :]
        where = position.epoch + 1, len(position.losses)
        log.info("%s: resuming epoch %d after step %d", self.objective.name, *where)
        return position

    def _note_validation_videos(self, run: Run) -> None:
        """Forget the best score if it was measured on a video that has since been dropped."""
        position = self.position
        videos = run.about["split"]["lists"]["val"] if run.exists else []
        changed = position.val_videos not in (None, videos)
        if changed and position.best is not None and self.objective.train.select == "val":
            log.warning("The validation videos are others, so the best epoch is chosen afresh")
            position.best = None
        position.val_videos = videos

    def _seed(self, step: int) -> None:
        objective, rank = self.objective, self.machine.processes.rank
        seed = int(digest(objective.train.seed, objective.name, step, rank)[:15], 16)
        torch.default_generator.manual_seed(seed)
        if self.machine.device.is_cuda:
            torch.cuda.manual_seed(seed)

    def _share_statistics(self) -> None:
        """Give every process the writer's BatchNorm statistics, which are the ones saved."""
        if self.machine.processes.count > 1:
            for name, buffer in self.objective.module.named_buffers():
                if "running_" in name:
                    torch.distributed.broadcast(buffer, 0)
