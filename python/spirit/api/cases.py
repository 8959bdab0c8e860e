"""How long each class lasts in each video, from its labels or from predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spirit.config.schema import Data
from spirit.datasets.annotations.answers import Answers
from spirit.datasets.annotations.sheets import PLACING
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.catalogue import FACTS, read_facts, with_distinct_cases
from spirit.datasets.classes import name_key
from spirit.datasets.readers import read_labels, reader_options
from spirit.datasets.recordings import announce
from spirit.datasets.records import Classes, Dataset, Integers, Video
from spirit.datasets.spreadsheet import read_sheet
from spirit.datasets.stretches import length
from spirit.datasets.tracks import UNLABELLED
from spirit.errors import InputError, log, some
from spirit.predictions.about import About
from spirit.predictions.phases import phase_files, read_phases
from spirit.predictions.scores import durations, label_lengths
from spirit.reports.durations import Case
from spirit.tasks import Task, task_named, tasks_of


def labelled_cases(data: Data, name: str | None) -> tuple[list[str], list[Case]]:
    """Return the class names and videos of a dataset, or of a file that may hold predictions."""
    dataset = read_labels(data.root, data.format, reader_options(data), with_predictions=True)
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


def predicted_cases(folder: Path, about: About, fps: object) -> tuple[list[str], list[Case]]:
    """Read a folder that `spirit predict` wrote. `fps` is the rate of its frame numbers."""
    if fps is not None and not (isinstance(fps, int | float) and 0 < fps <= 1000):
        raise InputError(f"data.format_options.fps: must be a rate up to 1000, not {fps!r}")
    names, rate = list(about.classes.phases), about.label_fps
    cases, stepping = [], []
    for id, path in phase_files(folder).items():
        prediction = read_phases(path, names)
        assert prediction.numbers is not None and prediction.phases is not None
        numbered = fps or about.rates.get(id)
        if (
            numbered is None
            and len(steps := np.diff(prediction.numbers))
            and steps.max() > 1
            and (steps.min() > 1 or rate > 1)
        ):
            lengths = _one_each(path, steps)
            stepping.append(id)
        else:
            samples = np.rint(prediction.numbers * rate / (numbered or rate)).astype(np.int64)
            lengths = durations(samples, rate)
        has_phase = prediction.phases != UNLABELLED
        seconds = np.bincount(prediction.phases[has_phase], lengths[has_phase], len(names)) / rate
        cases.append(Case(id, seconds, seconds.sum(), predicted=seconds.sum()))
    if stepping:
        log.warning(
            "%s: the rows are taken as %d a second, as from a video file. For a sparse folder of "
            "frames, give the numbers' rate in --set data.format_options.fps=RATE",
            *(some(stepping), rate),
        )
    return names, cases


def _one_each(path: Path, steps: Integers) -> Integers:
    # At 29.97 fps, seconds are 29 or 30 frames apart.
    if steps.max() - steps.min() > 1:
        raise InputError(
            f"{path}: its frame numbers are unevenly spaced; say how many make a second, as in "
            "--set data.format_options.fps=25"
        )
    return np.ones(len(steps) + 1, np.int64)


def with_facts(cases: Sequence[Case], table: Path) -> list[Case]:
    sheet = read_sheet(table, {"video": PLACING["video"]} | FACTS, ["video"])
    collected = Dataset(table.parent, "table")
    for fault in sheet.faults:
        collected.error(fault)
    facts = read_facts(collected, [sheet], Videos(table.parent, Answers()))
    collected.raise_errors()
    by_key = {name_key(id): known for id, known in with_distinct_cases(facts).items()}
    return [
        replace(case, facts={**case.facts, **by_key.get(name_key(case.name), {})}) for case in cases
    ]
