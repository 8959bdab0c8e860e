"""`spirit label`: the review page with no model, for a study's first labels."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spirit.data.labels.classes import from_lists
from spirit.data.labels.clock import seconds_of
from spirit.data.records import Classes
from spirit.data.sources.joined import Source
from spirit.errors import InputError, log
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.tasks import Task, task_named, tasks_of
from spirit.loader import open_frames
from spirit.storage.files import read_text
from spirit.study.review.copies import copy_of, recording_identity
from spirit.study.review.folder import PAGE, Echo, fill_pages, recordings_in, review_folder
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
        classes: A classes.json, or a text file with one class on each line.
        out: The review folder.
        task: What to label, such as "events" for tools. A plain list is of phases by default.
        label_fps: Labels per second.
        show_out_of_body: Do not hide out-of-body frames in the videos.
        join: The videos of each folder are one recording.
        overwrite: Replace an index.html that is not a review.
        echo: Is given the path of the page, once that is written.

    Raises:
        InputError: The classes or a recording cannot be used. The other recordings are added first.
    """
    class_lists = _read_classes(classes, task)
    chosen = _task(class_lists, classes, task)
    threshold = None if chosen.is_exclusive else 0.5
    with review_folder("label", recordings_in(inputs, join), out) as runner:
        page = Page(out / PAGE, chosen, class_lists, threshold, overwrite, label_fps)

        def add(name: str, source: Source) -> None:
            count = len(chosen.class_names(class_lists))
            page.add(without_model(page, name, source, count, label_fps, show_out_of_body))

        fill_pages(runner, [page], add, echo)


def without_model(
    page: Page, name: str, source: Source, classes: int, label_fps: int, show_out_of_body: bool
) -> Reviewed:
    """Copy a recording into a page's folder, and describe it with no scores and no labels."""
    if source.is_dir():
        raise InputError(f"{source}: is a folder of frames, which have no times to label")
    frames = open_frames(source, label_fps)
    values = np.full((len(frames), classes), np.nan)
    times = Scores(frames.numbers, seconds_of(frames.numbers, label_fps), values, label_fps)
    recording = recording_identity(source, 1)
    copy = copy_of(page, source, recording, frames, "none", times, show_out_of_body)
    return Reviewed(name, recording, copy, values, None)


def _read_classes(path: Path, task: str | None) -> Classes:
    """Take a classes.json, or a plain list: in JSON, or as text with one class on each line."""
    text = read_text(path)
    if path.suffix.lower() != ".json" and not text.lstrip().startswith(("{", "[")):
        lists = list(filter(str.strip, text.splitlines()))
    else:
        try:
            lists = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f'{path}: is not JSON ({error}); write it as {{"phases": ["access", "closure"]}}'
            ) from None
    if isinstance(lists, dict):
        return from_lists(lists, path)
    if not task:
        log.info("%s is taken as phases. For tools or events, add --task events", path)
    chosen = task_named(task or "phases")
    # This checks the names, whatever they are the names of.
    names = from_lists({"phases": lists}, path).phases
    if chosen.track != "triplet":
        return chosen.classes_named(names)
    triplets = [[part.strip() for part in name.split(",")] for name in names]
    if faulty := [parts for parts in triplets if len(parts) != 3 or not all(parts)]:
        raise InputError(
            f"{path}: {','.join(faulty[0])!r} is not a triplet, such as hook,dissect,gallbladder"
        )
    return chosen.classes_named([",".join(parts) for parts in triplets])


def _task(classes: Classes, file: Path, name: str | None) -> Task:
    tasks = tasks_of(classes, name)
    if not tasks:
        raise InputError(f"{file}: lists no {name or 'phases, triplets or events'}")
    if len(tasks) > 1:
        names = " and ".join(task.name for task in tasks)
        raise InputError(f"{file}: lists {names}; choose one with --task")
    return tasks[0]
