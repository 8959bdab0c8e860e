"""The stretches that `summary` and `clips` work on: labels, predictions, or both together."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from spirit.config.schema import Data
from spirit.data.classes import name_key
from spirit.data.readers import read_labels, reader_options
from spirit.data.records import Dataset, Integers, Video
from spirit.data.run_lengths import runs
from spirit.data.splits import dataset_ids
from spirit.data.tracks import UNLABELLED, Interval, Track
from spirit.errors import InputError, log, some
from spirit.evaluation.predictions.about import About, read_about
from spirit.evaluation.predictions.phases import phase_files, read_phases
from spirit.evaluation.predictions.scores import durations
from spirit.evaluation.tasks import task_for


def read_stretches(data: Data, corrections: Path | None) -> Dataset:
    """Read `data.root`, with any predictions in it.

    Args:
        corrections: A dataset, whose labels replace the predictions wherever it has some.
    """
    assert data.root
    if phase_files(data.root) and (about := read_about(data.root)):
        dataset = _predicted(data.root, about, data.format_options.get("fps"))
    elif corrections:
        dataset = read_labels(data.root, "table", with_predictions=True)
    else:
        return read_labels(data.root, data.format, reader_options(data), with_predictions=True)
    if not corrections:
        return dataset
    dataset.require_videos(dataset.ids)
    if len(tracks := dataset.classes.tracks) != 1:
        raise InputError(f"{data.root}: has {some(tracks)}; --corrections takes one track")
    labels = read_labels(corrections, data.format, reader_options(data)).for_tracks(tracks)
    labels.require_track(tracks[0])
    return _corrected(dataset, labels, tracks[0])


def _predicted(folder: Path, about: About, fps: object) -> Dataset:
    """Read a folder that `spirit predict` wrote. `fps` is the rate of its frame numbers."""
    if fps is not None and not (isinstance(fps, int | float) and 0 < fps <= 1000):
        raise InputError(f"data.format_options.fps: must be a rate up to 1000, not {fps!r}")
    dataset, rate, stepping = Dataset(folder, "table", about.classes), about.label_fps, []
    for id, path in phase_files(folder).items():
        prediction = read_phases(path, about.classes.phases)
        numbers, phases = np.asarray(prediction.numbers), np.asarray(prediction.phases)
        steps, numbered = np.diff(numbers), fps or about.rates.get(id)
        if not numbered and steps.max(initial=0) > 1 and (steps.min() > 1 or rate > 1):
            samples = _one_each(path, steps)
            stepping.append(id)
        else:
            # Some datasets number a video's first frame 1.
            counted = numbers - (numbers[0] == 1)
            samples = np.rint(counted * rate / (numbered or rate)).astype(np.int64)
        ends = samples + durations(samples, rate)
        first, stop = runs(phases, breaks=np.append(True, samples[1:] > ends[:-1]))
        rows = zip(samples[first] / rate, ends[stop - 1] / rate, phases[first], strict=True)
        track = Track.of(Interval(*row, maker="model") for row in rows if row[2] != UNLABELLED)
        dataset.videos[id] = Video(id, path, tracks={"phase": track})
    if stepping:
        log.warning(
            "%s: the rows are taken as %d a second, as from a video file. For a sparse folder of "
            "frames, give the numbers' rate in --set data.format_options.fps=RATE",
            *(some(stepping), rate),
        )
    return dataset


def _one_each(path: Path, steps: Integers) -> Integers:
    # At 29.97 fps, seconds are 29 or 30 frames apart.
    if steps.max() - steps.min() > 1:
        raise InputError(
            f"{path}: its frame numbers are unevenly spaced; say how many make a second, as in "
            "--set data.format_options.fps=25"
        )
    return np.arange(len(steps) + 1)


def _corrected(predicted: Dataset, labels: Dataset, track: str) -> Dataset:
    names = {name_key(n): n for d in (predicted, labels) for n in d.classes.names(track)}
    ids = np.array([list(names).index(name_key(name)) for name in labels.classes.names(track)])
    videos = dict(predicted.videos)
    for id, video in predicted.videos.items():
        if (known := dataset_ids(labels, [id])[0]) not in labels.labelled_for(track).ids:
            continue
        (labelled,) = labels.require_videos([known])
        own = labelled.tracks[track].labels.renumbered(ids)
        tracks = {track: video.tracks[track].outside(own.stretches()) + own}
        videos[id] = replace(video, tracks=tracks, facts=labelled.facts)
    classes = task_for(track).classes_named(list(names.values()))
    return replace(predicted, classes=classes, videos=videos)
