"""What is predicted. Each task is one file, and no other code asks which task it has."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from spirit.datasets.records import Classes
from spirit.errors import InputError
from spirit.plugins.registries import TASKS
from spirit.tasks.base import Task as Task


@cache
def task_named(name: str) -> Task:
    # Stored files name tasks, so a name never stands for a user's code.
    if name not in TASKS.built_in:
        raise InputError(f"{name!r} is not one of the tasks {', '.join(TASKS.built_in)}")
    return TASKS.find(name)()


def all_tasks() -> list[Task]:
    return [task_named(name) for name in TASKS.built_in]


def tasks_of(classes: Classes) -> list[Task]:
    """Return the tasks that a dataset has labels for."""
    return [task for task in all_tasks() if task.class_names(classes)]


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
