"""How long each class lasts in each video, from its labels or from predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spirit.data.classes import name_key
from spirit.data.readers import with_distinct_cases
from spirit.data.recordings import announce
from spirit.data.records import Classes, Dataset, Video
from spirit.data.stretches import length
from spirit.data.tables import headers_of, with_columns
from spirit.data.tracks import UNLABELLED
from spirit.errors import InputError, log, some
from spirit.evaluation.predictions.scores import label_lengths
from spirit.evaluation.tasks import Task, task_named, tasks_of
from spirit.importers.answers import Answers
from spirit.importers.facts import FACTS, read_facts
from spirit.importers.spreadsheets.headers import PLACING
from spirit.importers.spreadsheets.workbook import read_sheets
from spirit.importers.videos import Videos
from spirit.study.summary.durations import Case


def cases_of(dataset: Dataset, name: str | None) -> tuple[list[str], list[Case]]:
    """Return the class names of a task, and each video's durations."""
    if not (tasks := [task_named(name)] if name else tasks_of(dataset.classes)):
        dataset.require_videos(dataset.ids)
        raise InputError(f"{dataset.root}: holds no phases, triplets or events")
    task = max(tasks, key=lambda task: task.is_exclusive)
    dataset = dataset.for_tracks([task.track])
    announce(dataset)
    videos = dataset.require_videos(dataset.ids)
    task.require(dataset)
    cases, unlabelled, unchecked = [], [], []
    for video in videos:
        track = video.tracks.get(task.track)
        if track is None or not len(track):
            unlabelled.append(video.id)
        elif track.by_model.any() and (track.ids[track.by_model] == UNLABELLED).all():
            # Its durations would be those of the checked stretches alone.
            unchecked.append(video.id)
        else:
            cases.append(_case(video, task, dataset.classes))
    if unlabelled:
        log.warning("%s: have no %s, and are left out", some(unlabelled), task.name)
    if unchecked:
        message = (
            f"{some(unchecked)}: are only partly checked, and are left out. To count the model's "
            "stretches too, name a review, or a folder of reviews alone"
        )
        if not cases:
            raise InputError(message)
        log.warning("%s", message)
    return task.class_names(dataset.classes), cases


def _case(video: Video, task: Task, classes: Classes) -> Case:
    track = video.tracks[task.track]
    if track.frames is not None:
        video = task.labelled(video)
        lengths = label_lengths(video)[1]
        seconds = lengths.astype(float) @ task.flags(video, classes, task.level)
        return Case(video.id, seconds, lengths.sum(), video.facts)
    track = track.until(max(other.last_second for other in video.tracks.values()))
    track = track.where((track.ids != UNLABELLED) | (not task.is_exclusive))
    ids = range(len(task.class_names(classes)))
    seconds = np.array([length(track.where(track.ids == id).stretches()) for id in ids])
    predicted = length(track.where(track.by_model).stretches())
    return Case(video.id, seconds, length(track.stretches()), video.facts, predicted)


def with_facts(cases: Sequence[Case], table: Path) -> list[Case]:
    columns = {"video": PLACING["video"]} | FACTS
    sheet = with_columns(table, read_sheets(table, headers_of(columns)), columns, ["video"])
    collected = Dataset(table.parent, "table")
    for fault in sheet.faults:
        collected.error(fault)
    facts = read_facts(collected, [sheet], Videos(table.parent, Answers()))
    collected.raise_errors()
    by_key = {name_key(id): known for id, known in with_distinct_cases(facts).items()}
    return [
        replace(case, facts={**case.facts, **by_key.get(name_key(case.name), {})}) for case in cases
    ]
