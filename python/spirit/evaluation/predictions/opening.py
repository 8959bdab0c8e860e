"""Opening anyone's predictions beside their labels: which task, which classes and which rate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spirit.config.schema import Data
from spirit.data.labels.classes import name_key
from spirit.data.labels.clock import seconds_of
from spirit.data.lineage import Lineage
from spirit.data.readers import read_labels
from spirit.data.readers.phase_values import Spelling
from spirit.data.recordings import open_labels, seconds_in
from spirit.data.records import Classes, Dataset, Video
from spirit.data.sources.layout import attach_recordings
from spirit.data.splits import dataset_ids
from spirit.errors import InputError, some
from spirit.evaluation.predictions.about import About, read_about
from spirit.evaluation.predictions.score_tables import read_score_table
from spirit.evaluation.predictions.scores import Prediction, PredictionSource, Scores, best_classes
from spirit.evaluation.tasks import Task, task_for, task_named, task_of_predictions, tasks_of


@dataclass(frozen=True)
class Predicted:
    """Predictions that have been opened, together with the labels to score them against.

    Attributes:
        source: Reads each video's predictions, with the columns of `dataset.classes`.
        about: What the predictions say of themselves, if SPIRIT wrote them.
        doubts: Sentences on what had to be assumed of them.
    """

    path: Path
    dataset: Dataset
    task: Task
    source: PredictionSource
    about: About | None = None
    doubts: Sequence[str] = ()


def open_predicted(
    path: Path, data: Data, spelling: Spelling | None, name: str | None
) -> Predicted:
    data = _apart_from(path, data)
    if path.suffix.lower() == ".csv" and path.is_file():
        if table := read_score_table(path):
            return _from_scores(path, data, name, *table)
        return _from_segments(path, data, name)
    about = read_about(path)
    # A table implies its classes, so that one with fewer videos would number them otherwise.
    dataset = _labels(data, about.classes if about else None)
    if about and not tasks_of(about.classes, name):
        raise InputError(f"{path}: predicts {some(about.classes.tracks)}, and not {name}")
    if about:
        task = tasks_of(about.classes, name)[0]
    else:
        task = task_named(name) if name else task_of_predictions(path, dataset.classes)
    dataset = _for_task(dataset, task)
    if about and path.suffix.lower() == ".json":
        source = task.open_predictions(path, about.classes, spelling)
        source = _by_name(source, task.class_names(about.classes), dataset, task)
    else:
        source = task.open_predictions(path, dataset.classes, spelling)
    if task.is_exclusive and not (about or dataset.has_class_lists):
        source = _refusing_ambiguous_order(source, path, dataset, task, spelling)
    return Predicted(path, dataset, task, source, about)


def open_returned(videos: Mapping[str, Scores], data: Data, name: str | None) -> Predicted:
    """Open what `spirit.predict` returned. `name` is the task of one of the model's tracks."""
    path = Path("the predictions")
    for id, scores in videos.items():
        if not (isinstance(scores, Scores) and scores.about):
            raise InputError(
                f"{path}: those of {id} did not come from `spirit.predict`, so their classes and "
                "times are unknown. To score arrays, use `spirit.metrics`"
            )
    if not videos:
        raise InputError(f"{path}: hold no video")
    about_by_video = {
        id: {track: replace(own, lineage=Lineage()) for track, own in scores.about.items()}
        for id, scores in videos.items()
    }
    tracks = next(iter(about_by_video.values()))
    if any(own_tracks != tracks for own_tracks in about_by_video.values()):
        # Models of different folds differ in their training frames alone.
        tracks = {track: replace(own, train_counts={}) for track, own in tracks.items()}
        for id, own_tracks in about_by_video.items():
            if {t: replace(own, train_counts={}) for t, own in own_tracks.items()} != tracks:
                raise InputError(f"{path}: those of {id} have other classes, rates or modes")
    first = next(iter(tracks))
    task = task_named(name) if name else task_for(first)
    if task.track not in tracks:
        raise InputError(f"{path}: are of {some(tracks)}, and not of {name}")

    def read(id: str) -> Prediction:
        scores = videos[id] if task.track == first else videos[id].of(task.track)
        if not np.isfinite(scores.values).all():
            raise InputError(f"{path}: those of {id} have NaN or infinite scores")
        return Prediction(path, scores.numbers, scores.values, seconds=scores.seconds)

    about = tracks[task.track]
    dataset = _for_task(_labels(data, about.classes), task)
    source = _by_name(
        PredictionSource(list(videos), read), task.class_names(about.classes), dataset, task
    )
    return Predicted(path, dataset, task, source, about)


def _apart_from(predictions: Path, data: Data) -> Data:
    """Keep predictions that lie in a folder of label files from being read as labels."""
    path, root = predictions.resolve(), data.root and data.root.resolve()
    if data.format != "table" or not root or root not in path.parents:
        return data
    ignored = data.format_options.get("ignore", [])
    ignored = ignored if isinstance(ignored, list) else [ignored]
    options = data.format_options | {"ignore": [*ignored, path.relative_to(root).as_posix()]}
    return data.model_copy(update={"format_options": options})


def _labels(data: Data, classes: Classes | None = None) -> Dataset:
    dataset = open_labels(data, classes)
    dataset.for_tracks(()).raise_errors()
    return dataset


def _for_task(dataset: Dataset, task: Task) -> Dataset:
    dataset = dataset.for_tracks([task.track])
    task.require(dataset)
    return dataset


def _from_scores(
    path: Path, data: Data, name: str | None, names: list[str], videos: dict[str, Prediction]
) -> Predicted:
    dataset, keys = _labels(data), set(map(name_key, names))

    def in_common(task: Task) -> int:
        return len(keys.intersection(map(name_key, task.class_names(dataset.classes))))

    task = max(tasks_of(dataset.classes, name), key=in_common, default=None)
    if not task or not in_common(task):
        dataset.require_videos(dataset.ids)
        raise InputError(f"{path}: its columns {some(names)} are no classes of {dataset.root}")
    classes = task.classes_named(names)
    dataset = _for_task(_labels(data, classes), task)
    steps = np.concatenate([[1], *(np.diff(np.asarray(v.seconds)) for v in videos.values())])
    about = read_about(path) or About(classes, round(1 / steps[steps > 0].min()))
    source = _by_name(PredictionSource(list(videos), videos.__getitem__), names, dataset, task)
    return Predicted(path, dataset, task, source, about)


def _by_name(
    source: PredictionSource, names: Sequence[str], dataset: Dataset, task: Task
) -> PredictionSource:
    """Put columns of scores in the order of the dataset's classes."""
    places = {name_key(name): k for k, name in enumerate(names)}
    wanted = [name_key(name) for name in task.class_names(dataset.classes)]

    def read(id: str) -> Prediction:
        prediction = source.read(id)
        if odd := sorted(places.keys() ^ set(wanted)):
            raise InputError(
                f"{prediction.path}: it and the labels differ in the classes {some(odd)}"
            )
        return replace(
            prediction, scores=np.asarray(prediction.scores)[:, [places[key] for key in wanted]]
        )

    return PredictionSource(source.videos, read)


def _from_segments(path: Path, data: Data, name: str | None) -> Predicted:
    """Take a class as certain in its segments, and as absent elsewhere."""
    dataset = _labels(data)
    segments = read_labels(path, "table", with_predictions=True)
    segments.require_videos(segments.ids)
    tasks = [task for task in tasks_of(segments.classes, name) if task.class_names(dataset.classes)]
    if not tasks:
        raise InputError(f"{path}: has no kind of label that {dataset.root} has")
    task = tasks[0]
    own = task.class_names(segments.classes)
    known = set(map(name_key, task.class_names(dataset.classes)))
    names = task.class_names(dataset.classes) + [
        name for name in own if name_key(name) not in known
    ]
    dataset = _for_task(_labels(data, task.classes_named(names)), task)
    places = {name_key(name): k for k, name in enumerate(task.class_names(dataset.classes))}
    if unknown := [name for name in own if name_key(name) not in places]:
        raise InputError(f"{path}: has {some(unknown)}, which are no classes of {dataset.root}")
    ids, fps = np.array([places[name_key(name)] for name in own]), data.label_fps

    def read(id: str) -> Prediction:
        track = segments.videos[id].tracks[task.track].renumbered(ids)
        track = track.as_labels()
        (truth,) = dataset.require_videos(dataset_ids(dataset, [id]))
        last = max(track.last_second, truth.seconds.max(initial=0) + 1 / fps)
        samples = np.arange(round(last * fps))
        flags = track.flags_at(seconds_of(samples, fps), len(places))
        # Before its first row and after its last, a model has found no phase.
        times = seconds_of(samples, fps)
        is_outside = (times < track.starts.min(initial=np.inf)) | (times >= track.last_second)
        is_predicted = flags.any(axis=1) | is_outside | (not task.is_exclusive)
        numbers = truth.clock.number(samples, fps)[is_predicted]
        if task.is_exclusive:
            return Prediction(path, numbers, None, best_classes(flags[is_predicted].astype(float)))
        return Prediction(path, numbers, flags.astype(float))

    doubt = f"{path.name} has segments and no scores, so a class counts as 1 or 0, which lowers AP."
    source = PredictionSource(segments.labelled_for(task.track).ids, read)
    doubts = [] if task.is_exclusive else [doubt]
    about = replace(read_about(path) or About(dataset.classes), label_fps=fps)
    return Predicted(path, dataset, task, source, about, doubts)


def _refusing_ambiguous_order(
    source: PredictionSource, path: Path, dataset: Dataset, task: Task, spelling: Spelling | None
) -> PredictionSource:
    """Refuse ids and unnamed columns if they could count by occurrence or by the alphabet."""
    names = task.class_names(dataset.classes)
    alphabetical = sorted(names, key=name_key)
    if names == alphabetical:
        return source
    other = task.open_predictions(path, task.classes_named(alphabetical), spelling)
    ids = np.array([names.index(name) for name in alphabetical])

    def read(id: str) -> Prediction:
        first, second = source.read(id), other.read(id)
        is_named = first.phases is not None and np.array_equal(first.phases, ids[second.phases])
        if not is_named or (
            first.scores is not None and (first.scores[:, ids] != second.scores).any()
        ):
            raise InputError(
                f"{first.path}: has ids or columns in place of names, and {dataset.root} has no "
                f"classes.json to number them by. They could count {some(names, 4)}, as those "
                f"occur, or {some(alphabetical, 4)}. List them in a file, as a run's classes.json "
                "does, and give --set data.classes=FILE"
            )
        return first

    return PredictionSource(source.videos, read)


def predicted_rate(dataset: Dataset, predictions: Sequence[tuple[Video, Prediction]]) -> int:
    """Return how many rows a second predictions have, where nothing says so.

    It is 1, unless they have far more rows than the labels have seconds. Then recordings decide.
    """

    def last_second(video: Video) -> float:
        return max([1, *(track.last_second for track in video.tracks.values())])

    def may_be_faster(video: Video, prediction: Prediction) -> bool:
        if len(prediction) < 1.9 * last_second(video):
            return False
        if not video.is_frame_by_frame:
            return True
        # The frames of a benchmark have numbers of their own, and all may be predicted.
        in_a_row = prediction.numbers is None or np.ptp(prediction.numbers) < len(prediction)
        return bool(in_a_row) and len(prediction) < 0.9 * last_second(video) * video.clock.rate

    if not all(may_be_faster(*pair) for pair in predictions):
        return 1
    found = replace(dataset, videos=dict(dataset.videos), problems=[])
    attach_recordings(found)
    rates = set()
    for video, prediction in predictions:
        seconds = (
            last_second(video) if video.is_frame_by_frame else seconds_in(found.videos[video.id])
        )
        rate = round(len(prediction) / (seconds or last_second(video)))
        is_certain = False
        if seconds:
            allowed_rows = rate * max(1, seconds / 50)
            is_certain = abs(len(prediction) - rate * seconds) <= allowed_rows
        rates.add(rate)
        if seconds and len(prediction) <= seconds + 2:
            return 1
        if not is_certain or len(rates) > 1:
            raise InputError(
                f"{prediction.path}: has {len(prediction):,} rows for {video.id}, whose labels end "
                f"at {last_second(video):.10g} s. Say how many it has a second: "
                f"--set data.label_fps={rate}, or --set data.label_fps=1 if the video goes on"
            )
    return rates.pop()
