"""What `summary`, `clips` and `agreement` work on: labels, predictions, or both together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spirit.config.schema import LABEL_KEYS, Data
from spirit.config.settings import for_dataset, refuse_unused
from spirit.data.labels.classes import name_key
from spirit.data.labels.run_lengths import runs
from spirit.data.labels.stretches import united
from spirit.data.labels.tracks import UNLABELLED, Interval, Track
from spirit.data.named_dataset import config_for
from spirit.data.readers import read_labels, reader_options
from spirit.data.readers.phase_file import ENDING
from spirit.data.recordings import droppable, dropped_ids
from spirit.data.records import Classes, Dataset, Integers, Rating, Video, plural
from spirit.errors import InputError, log, some
from spirit.evaluation.predictions.about import About, read_about
from spirit.evaluation.predictions.phases import phase_files, read_phases
from spirit.evaluation.predictions.scores import durations
from spirit.evaluation.tasks import Task, task_for, task_named, tasks_of
from spirit.storage.manifest import Origin, manifest_in, record_of
from spirit.study.corrections import require_corrections_to_fit

# The keys of `--set` that these commands use.
SETTINGS = (*LABEL_KEYS, "data.fps", "data.drop")


@dataclass(frozen=True)
class Study:
    """The labels and predictions of a study's videos.

    Attributes:
        dataset: All of them together, without the videos of `data.drop`.
        parts: Each source as it was read, and then the corrections.
        dropped: The videos of `data.drop`.
        origins: The recordings that were predicted, by video.
        is_corrected: Corrections were named.
    """

    dataset: Dataset
    parts: Sequence[Dataset]
    dropped: Sequence[str]
    origins: dict[str, Origin]
    is_corrected: bool


def settings_for(source: Path, format: str, overrides: Sequence[str], command: str) -> Data:
    """Return how to read a source, which may be named by a config, or refuse an unused setting."""
    refuse_unused(overrides, SETTINGS, f"`spirit {command}`")
    if source.suffix == ".toml":
        return config_for(source, None, overrides).data
    return for_dataset(source, format, overrides).data


def read_study(
    sources: Sequence[Data], corrections: Data | None, further: Sequence[str] = ()
) -> Study:
    """Read labels or predictions, and leave out the videos that any of the settings drop.

    Args:
        sources: Each has tracks that the others lack.
        corrections: Labels that replace the predictions wherever there are some.
        further: Tracks to take from the corrections, even if the sources lack them.
    """
    parts = [_read(data, is_corrected=bool(corrections)) for data in sources]
    dataset = parts[0]
    for part in parts[1:]:
        if twice := set(dataset.classes.tracks) & set(part.classes.tracks):
            raise InputError(
                f"{part.root}: has {some(map(plural, sorted(twice)))}, and so has another source. "
                "If it is to replace predictions, name it with --corrections"
            )
        dataset = _overlaid(dataset, part, part.classes.tracks, add_videos=True)
    origins = {id: at for data in sources for id, at in _predicted_from(data.root).items()}
    predicted = dataset
    if corrections:
        labels = read_labels(corrections.root, corrections.format, reader_options(corrections))
        tracks = list(dict.fromkeys([*dataset.classes.tracks, *further]))
        if tracks and not set(tracks) & set(labels.classes.tracks):
            labels.require_track(tracks[0])
        dataset = _overlaid(dataset, labels.for_tracks(tracks), tracks, add_videos=False)
        parts.append(labels)
    settings = [*sources, corrections] if corrections else sources
    drop = [id for data in settings for id in data.drop]
    known = [id for part, data in zip(parts, settings, strict=True) for id in droppable(part, data)]
    dropped = list(dict.fromkeys(dropped_ids(drop, [*known, *dataset.ids], dataset.root)))
    if corrections:
        keys = set(map(name_key, dropped))
        kept = labels.without([id for id in labels.ids if name_key(id) in keys])
        require_corrections_to_fit(kept, predicted, origins)
    dataset = dataset.without(dropped)
    if dropped and not dataset.ids:
        raise InputError(f"data.drop leaves none of the videos of {dataset.root}")
    rate = sources[0].label_fps
    dataset.videos = {id: video.at_rate(rate) for id, video in dataset.videos.items()}
    return Study(dataset, parts, dropped, origins, bool(corrections))


def chosen_task(dataset: Dataset, name: str | None) -> Task:
    """Return the task that is named, or else phases, or else the only other kind of label."""
    if not (tasks := [task_named(name)] if name else tasks_of(dataset.classes)):
        dataset.require_videos(dataset.ids)
        raise InputError(f"{dataset.root}: holds no phases, triplets or events")
    return max(tasks, key=lambda task: task.is_exclusive)


def has_predictions(dataset: Dataset, track: str) -> bool:
    """Whether a model's classes are part of it. If not, a model's intervals are unknown time."""
    tracks = (video.tracks[track] for video in dataset.labelled_for(track).videos.values())
    return any((own.ids[own.by_model] != UNLABELLED).any() for own in tracks)


def _read(data: Data, is_corrected: bool) -> Dataset:
    assert data.root
    if phase_files(data.root) and (about := read_about(data.root)):
        return _predicted(data.root, about, data.format_options.get("fps"))
    if is_corrected:
        # The format and its options describe the corrections.
        dataset = read_labels(data.root, "table", with_predictions=True)
    else:
        dataset = read_labels(data.root, data.format, reader_options(data), with_predictions=True)
    if data.root.is_file() and (about := read_about(data.root)):
        # A class that the model knows and has found nowhere lasts 0 s, as in a folder of phases.
        for track in set(about.classes.tracks) & set(dataset.classes.tracks) - {"triplet"}:
            dataset.classes = _with_classes_of(dataset.classes, about.classes, track)
    for track in dataset.classes.tracks:
        if not task_for(track).is_exclusive and has_predictions(dataset, track):
            record = record_of(data.root) if data.root.is_file() else None
            _add_time_without_events(dataset, track, list(record.recordings) if record else [])
    return dataset


def _add_time_without_events(dataset: Dataset, name: str, predicted: Sequence[str]) -> None:
    """A model has looked at the whole video, although a file lists only what it found there."""
    everything = Track.of([Interval(0, math.inf, maker="model")])
    known = {name_key(id) for id in dataset.ids}
    for id, video in dataset.labelled_for(name).videos.items():
        track = video.tracks[name]
        if track.by_model.any():
            track += everything.outside(track.labels.stretches())
            dataset.videos[id] = replace(video, tracks={**video.tracks, name: track})
    for id in predicted:
        if name_key(id) not in known:
            dataset.videos[id] = Video(id, dataset.root, tracks={name: everything})


def _predicted_from(predictions: Path | None) -> dict[str, Origin]:
    """Return the recordings that a folder of phases, or a file of segments, was predicted from."""
    assert predictions
    if predictions.is_dir():
        records = [record for record in manifest_in(predictions) if record.name.endswith(ENDING)]
    else:
        records = [r for r in manifest_in(predictions.parent) if r.name == predictions.name]
    return {name: origin for record in records for name, origin in record.recordings.items()}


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


def _overlaid(below: Dataset, above: Dataset, tracks: Sequence[str], add_videos: bool) -> Dataset:
    """Put some tracks of one dataset over another's, in the time that a person labelled."""
    spelling = {name_key(id): id for id in [*(above.ids if add_videos else []), *below.ids]}
    ids = {id: spelling[name_key(id)] for id in above.ids if name_key(id) in spelling}
    classes, videos = below.classes, dict(below.videos)
    for track in (track for track in tracks if above.classes.names(track)):
        classes = _with_classes_of(classes, above.classes, track)
        places = {name_key(name): k for k, name in enumerate(classes.names(track))}
        new_ids = np.array([places[name_key(name)] for name in above.classes.names(track)])
        for id, video in above.labelled_for(track).videos.items():
            if id not in ids:
                continue
            own = video.tracks[track].renumbered(new_ids)
            lower = videos.get(ids[id]) or replace(video, id=ids[id], tracks={})
            if track in lower.tracks:
                # Time that a person confirmed to have no class is not the model's to fill.
                checked = above.ratings.get((id, track), Rating()).checked
                decided = united([*own.labels.stretches(), *checked])
                own = lower.tracks[track].outside(decided) + own.labels
            else:
                # Only the dataset that a track was read with knows how its frames are numbered.
                own = replace(own, frames=None)
            videos[ids[id]] = replace(lower, tracks={**lower.tracks, track: own})
    problems = [
        replace(problem, video=ids[problem.video]) if problem.video else problem
        for problem in above.problems
        if not problem.video or problem.video in ids
    ]
    ratings = {(ids[id], track): own for (id, track), own in above.ratings.items() if id in ids}
    return replace(
        below,
        classes=classes,
        videos=videos,
        problems=below.problems + problems,
        ratings=below.ratings | ratings,
    )


def _with_classes_of(classes: Classes, others: Classes, track: str) -> Classes:
    """Append to one track's classes those that only `others` has."""
    names = {name_key(name): name for own in (classes, others) for name in own.names(track)}
    joined = task_for(track).classes_named(list(names.values()))
    return Classes(joined.ontology or classes.ontology, **{**classes.lists, **joined.lists})
