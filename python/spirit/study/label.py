"""`spirit label`: the review page with no model, for a study's first labels."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spirit.data.classes import from_lists
from spirit.data.clock import seconds_of
from spirit.data.joined import Source
from spirit.data.records import Classes
from spirit.errors import InputError, Lacking, log, some
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.tasks import Task, tasks_of
from spirit.loader import LoaderError, open_frames
from spirit.storage.files import read_text
from spirit.storage.outputs import prepare_folder
from spirit.study.review.folder import COPIES, PAGE, copy_of, recording_identity
from spirit.study.review.page import Page, Reviewed


@dataclass(frozen=True)
class Request:
    classes: Path
    out: Path
    task: str | None = None
    label_fps: int = 1
    overwrite: bool = False
    show_out_of_body: bool = False


def label(request: Request, inputs: Mapping[str, Source]) -> list[Source]:
    """Add to the page and its videos, and return the inputs that failed."""
    classes = _read_classes(request.classes)
    task, fps = _task(classes, request), request.label_fps
    if request.out.exists() and not request.out.is_dir():
        raise InputError(f"{request.out}: is a file; --out names a folder")
    threshold = None if task.is_exclusive else 0.5
    page = Page(request.out / PAGE, task, classes, threshold, request.overwrite, fps)
    for folder in (request.out, request.out / COPIES):
        prepare_folder(folder)
    failed = []
    for k, (id, source) in enumerate(inputs.items(), 1):
        log.info("%s (%d of %d)", source, k, len(inputs))
        try:
            if source.is_dir():
                raise InputError(f"{source}: is a folder of frames, which have no times to label")
            frames = open_frames(source, fps)
            values = np.full((len(frames), len(task.class_names(classes))), np.nan)
            times = Scores(frames.numbers, seconds_of(frames.numbers, fps), values, fps)
            recording = recording_identity(source, 1)
            copy = copy_of(page, recording, frames, "none", times, request.show_out_of_body)
            page.add(Reviewed(id, recording, copy, values, None))
        except Lacking:
            raise
        except (InputError, LoaderError) as error:
            log.error("%s", error)
            failed.append(source)
    if shown := page.not_hidden():
        log.warning("Out-of-body frames are not hidden in %s, and the page says so", some(shown))
    return failed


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


def _task(classes: Classes, request: Request) -> Task:
    tasks = tasks_of(classes, request.task)
    if not tasks:
        raise InputError(
            f"{request.classes}: lists no {request.task or 'phases, triplets or events'}"
        )
    if len(tasks) > 1:
        names = " and ".join(task.name for task in tasks)
        raise InputError(f"{request.classes}: lists {names}; choose one with --task")
    return tasks[0]
