"""`spirit label`: the review page with no model, for a study's first labels."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spirit.data.classes import from_lists
from spirit.data.clock import seconds_of
from spirit.data.joined import Source
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.tasks import Task, tasks_of
from spirit.loader import open_frames
from spirit.storage.files import read_text
from spirit.study.review.copies import copy_of, recording_identity
from spirit.study.review.folder import PAGE, Echo, fill_pages, review_folder
from spirit.study.review.page import Page, Reviewed


def label(
    inputs: Sequence[Path],
    *,
    classes: Path,
    out: Path,
    task: str | None = None,
    label_fps: int = 1,
    show_out_of_body: bool = False,
    join: bool = False,
    overwrite: bool = False,
    echo: Echo | None = None,
) -> None:
    """Add recordings to a review folder, for a person to label without a model's help.

    Args:
        inputs: Videos, or folders of videos.
        classes: A classes.json, or a text file with one phase on each line.
        out: The review folder.
        task: What to label, if `classes` lists several tracks.
        label_fps: Labels per second.
        show_out_of_body: Do not hide out-of-body frames in the videos.
        join: The videos of each folder are one recording.
        overwrite: Replace an index.html that is not a review.
        echo: Is given the path of the page, once that is written.

    Raises:
        InputError: The classes or a recording cannot be used. The other recordings are added first.
    """
    class_lists = _read_classes(classes)
    chosen = _task(class_lists, classes, task)
    threshold = None if chosen.is_exclusive else 0.5
    with review_folder("label", inputs, out, join) as runner:
        page = Page(out / PAGE, chosen, class_lists, threshold, overwrite, label_fps)

        def add(name: str, source: Source) -> None:
            if source.is_dir():
                raise InputError(f"{source}: is a folder of frames, which have no times to label")
            frames = open_frames(source, label_fps)
            values = np.full((len(frames), len(chosen.class_names(class_lists))), np.nan)
            times = Scores(frames.numbers, seconds_of(frames.numbers, label_fps), values, label_fps)
            recording = recording_identity(source, 1)
            copy = copy_of(page, source, recording, frames, "none", times, show_out_of_body)
            page.add(Reviewed(name, recording, copy, values, None))

        fill_pages(runner, [page], add, echo)


def _read_classes(path: Path) -> Classes:
    """Take a classes.json, or phases alone: as a JSON list, or as text with one on each line."""
    text = read_text(path)
    if path.suffix.lower() != ".json" and not text.lstrip().startswith(("{", "[")):
        return from_lists({"phases": list(filter(str.strip, text.splitlines()))}, path)
    try:
        lists = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path}: is not JSON ({error}); write it as {{"phases": ["access", "closure"]}}'
        ) from None
    return from_lists(lists if isinstance(lists, dict) else {"phases": lists}, path)


def _task(classes: Classes, file: Path, name: str | None) -> Task:
    tasks = tasks_of(classes, name)
    if not tasks:
        raise InputError(f"{file}: lists no {name or 'phases, triplets or events'}")
    if len(tasks) > 1:
        names = " and ".join(task.name for task in tasks)
        raise InputError(f"{file}: lists {names}; choose one with --task")
    return tasks[0]
