"""The tracks that one model learns, each by its task."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from spirit.config.schema import Config
from spirit.data.labels.tracks import Flags
from spirit.data.records import Classes, Video
from spirit.evaluation.tasks import Task, task_for, task_named


def slug(track: str) -> str:
    return re.sub(r"[^\w-]", "_", track)


def _beside(path: Path, track: str) -> Path:
    """Name a further track's file or folder after the first's, as in `scores-phase.csv`."""
    if path.suffix.lower() in (".csv", ".json", ".html"):
        return path.with_name(f"{path.stem}-{slug(track)}{path.suffix}")
    folder = path.resolve()
    return folder.with_name(f"{folder.name}-{slug(track)}")


@dataclass(frozen=True)
class Tracks:
    """The first task has all its levels and selects the epoch. Each further one adds a level."""

    first: Task
    further: Sequence[Task] = ()

    @classmethod
    def named(cls, task: str, further: Sequence[str]) -> Tracks:
        first = task_named(task)
        return cls(first, [task_for(track) for track in further if track != first.track])

    @classmethod
    def of(cls, config: Config) -> Tracks:
        return cls.named(config.task, config.tracks)

    def placed(self, path: Path) -> list[tuple[Task, Path]]:
        """Give the first track this file or folder, and each further one its own beside it."""
        return [(self.first, path), *((task, _beside(path, task.track)) for task in self.further)]

    @property
    def tasks(self) -> list[Task]:
        return [self.first, *self.further]

    @property
    def names(self) -> list[str]:
        return [task.track for task in self.tasks]

    @property
    def exclusive(self) -> tuple[str, ...]:
        """The levels at which a frame has one class."""
        return (*self.first.exclusive, *(task.level for task in self.further if task.is_exclusive))

    def levels(self, classes: Classes) -> dict[str, list[str]]:
        further = {task.level: task.class_names(classes) for task in self.further}
        return self.first.levels(classes) | further

    def task_at(self, level: str) -> Task:
        return next((task for task in self.further if task.level == level), self.first)

    def labelled(self, video: Video) -> Video:
        """Keep the frames for which a person has said what any of the tracks shows."""
        return video.rows(reduce(np.logical_or, (is_labelled(task, video) for task in self.tasks)))

    def loader_labels(
        self, video: Video, classes: Classes, levels: Sequence[str]
    ) -> dict[str, Any]:
        """Return the arguments of `loader.Labels` that put these levels into a batch."""
        own = [level for level in levels if self.task_at(level) is self.first]
        further = {
            task.level: task.targets(video, classes, task.level)
            for task in self.further
            if task.level in levels
        }
        return further | self.first.loader_labels(video, classes, own)

    def known(self, video: Video) -> dict[str, Flags]:
        """Mark the frames that have labels, for each track whose targets cannot say so."""
        overlapping = (task for task in self.tasks if self.further and not task.is_exclusive)
        return {known_key(task): is_labelled(task, video) for task in overlapping}


def known_key(task: Task) -> str:
    return f"{task.level}_known"


def is_labelled(task: Task, video: Video) -> Flags:
    return np.isin(video.numbers, task.labelled(video).numbers)
