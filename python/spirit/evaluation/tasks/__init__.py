"""What is predicted. A task is one file or folder, with its targets, metrics and presentation.

A new task is a subclass of `base.Task`, and a line in `TASKS` in `config/plugins/registries.py`.
`steps.py` is the shortest, and `events.py` has metrics of its own. `tracks.py` combines the tasks
of a model that learns several tracks.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from spirit.config.plugins.registries import TASKS
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.tasks.base import Task as Task


def task_named(name: str) -> Task:
    """This runs a user's code. A name from a stored file must have passed `trust.locate`."""
    return _only_instance(TASKS.find(name))


@cache
def _only_instance(kind: Callable[[], Task]) -> Task:
    return kind()


def all_tasks() -> list[Task]:
    return [task_named(name) for name in TASKS.built_in]


def task_for(track: str) -> Task:
    """Return our task for a track, or else a plain one whose classes may overlap."""
    for task in all_tasks():
        if task.track == track:
            return task
    # A level names layers and arrays, where a track such as `clip` or `frames` would clash.
    return type("Plain", (Task,), {"track": track, "level": "of_" + re.sub(r"\W", "_", track)})()


def tasks_of(classes: Classes, name: str | None = None) -> list[Task]:
    """Return the task that is named, or else one for each track, if there are classes for it."""
    tracks = dict.fromkeys([*(task.track for task in all_tasks()), *classes.tracks])
    tasks = [task_named(name)] if name else map(task_for, tracks)
    return [task for task in tasks if task.class_names(classes)]


def task_of_predictions(path: Path, classes: Classes) -> Task:
    """Tell what anyone's file or folder predicts, by its kind and then by its rows' width."""
    tasks = [task for task in all_tasks() if task.reads(path)]
    if not tasks:
        raise InputError(
            f"{path}: holds no files named <video>-phase.txt, <video>.npy or <video>.npz"
        )
    tasks = [task for task in tasks if task.class_names(classes)] or tasks[:1]
    if len(tasks) > 1:
        tasks = [task for task in tasks if task.fits(path, classes)] or tasks[:1]
    if len(tasks) > 1:
        raise InputError(
            f"{path}: its columns could be {' or '.join(task.name for task in tasks)}; save "
            "triplets as JSON, or phases as ids"
        )
    return tasks[0]
