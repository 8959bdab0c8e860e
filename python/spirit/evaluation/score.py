"""`spirit score`: anyone's predictions against labels. No torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from spirit.config.schema import LABEL_KEYS, Data
from spirit.config.settings import Overrides, for_dataset, refuse_unused
from spirit.data.checks.rates import check_rate
from spirit.data.labels.classes import name_key
from spirit.data.lineage import Seen
from spirit.data.readers.phase_values import Spelling
from spirit.data.recordings import announce, notices_on
from spirit.data.records import Dataset, Video
from spirit.data.splits import dataset_ids, official_tests
from spirit.errors import InputError, notify, show_notices, some, suggestion
from spirit.evaluation.predictions.alignment import align
from spirit.evaluation.predictions.opening import (
    Predicted,
    open_predicted,
    open_returned,
    predicted_rate,
)
from spirit.evaluation.predictions.scores import Prediction, Scores
from spirit.evaluation.predictions.seen import seen_in
from spirit.evaluation.rules import Protocol, Rules
from spirit.evaluation.scoring import Evaluation, Origin, names_of, score_predictions
from spirit.evaluation.stored_results import (
    PREDICTIONS,
    RESULTS,
    read_results,
    with_other_outputs,
)
from spirit.storage.outputs import Outputs
from spirit.storage.runs.folder import Run
from spirit.storage.runs.trained import Location

_SETTINGS = [
    *LABEL_KEYS,
    *(f"data.{key}" for key in ("fps", "background", "train", "test", "drop")),
]


class Scoring(NamedTuple):
    """The options that `score`, `compare` and `table` share, once they are checked."""

    data: Data
    rules: Rules
    overlap: bool
    phases_as: Spelling | None
    task: str | None


def score(
    predictions: Location | Mapping[str, Scores],
    *,
    data: Location,
    format: str,
    overrides: Overrides | None = None,
    protocol: Protocol = "paper",
    nulls: bool = True,
    relaxed: float = 0,
    background: str | Sequence[str] = (),
    overlap: bool = False,
    phases_as: Spelling | None = None,
    task: str | None = None,
    report: Location | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score anyone's predictions, and return what `spirit score --json` prints.

    Args:
        predictions: What `spirit.predict` returned or wrote, or others' JSON, `-phase.txt` or
            NumPy files.
        data: The dataset, or its label folder.
        format: Its layout, such as "cholect50".
        overrides: Keys of `[data]`, as in `{"data.test": ["VID01"]}`.
        protocol: For triplets: "starter-kit" rounds and averages as the challenge's kit does.
        nulls: For triplets: count the null triplets in AP_IVT.
        relaxed: For phases: forgive a change that is this many seconds early or late.
        background: For phases: the class or classes that edit and segmental F1 leave out.
        overlap: Score only the frames with both a label and a prediction, and count the rest.
        phases_as: What predicted phases are, where a file could be read two ways.
        task: What is predicted, if that is a task of your own, such as "my_idea.py:Grade", or a
            further track of the model, such as "events".
        report: An HTML file to write.
        overwrite: Replace it even if `score` did not write it.

    Raises:
        InputError: A file is missing or wrong. The message gives the cause and the cure.
    """
    show_notices()
    options = scoring_of(
        data, format, overrides, protocol, nulls, relaxed, background, overlap, phases_as, task
    )
    if isinstance(predictions, Scores | list | tuple):
        raise InputError(
            "predictions must be a path, or each video's scores by its name, as `spirit.predict` "
            'returns them: {"video01": scores}. To score arrays, use `spirit.metrics`'
        )
    given = predictions if isinstance(predictions, Mapping) else Path(predictions).expanduser()
    if not report:
        return score_against_labels(given, options).results

    from spirit.evaluation.reports.report import write_report

    page, outputs = Path(report).expanduser(), Outputs("score", overwrite)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the name of a report must end in .html")
    outputs.file(page)
    evaluation = score_against_labels(given, options)
    title = given.absolute().name if isinstance(given, Path) else "Predictions"
    with outputs.guarding():
        write_report(page, title, evaluation)
    return evaluation.results


def scoring_of(
    data: Location | None = None,
    format: str | None = None,
    overrides: Overrides | None = None,
    protocol: Protocol = "paper",
    nulls: bool = True,
    relaxed: float = 0,
    background: str | Sequence[str] = (),
    overlap: bool = False,
    phases_as: Spelling | None = None,
    task: str | None = None,
) -> Scoring:
    """Check the arguments that `score`, `compare` and `table` share."""
    if bool(data) != bool(format):
        raise InputError("give both --data and --format: the labels' folder, and its layout")
    refuse_unused(overrides or {}, _SETTINGS, "scoring")
    labels = for_dataset(Path(data).expanduser() if data else None, format, overrides or {}).data
    rules = Rules.of(protocol, nulls, relaxed, background)
    return Scoring(labels, rules, overlap, phases_as, task)


def score_against_labels(given: Path | Mapping[str, Scores], options: Scoring) -> Evaluation:
    """Score the videos of `data.test`, or else those that were predicted."""
    data = options.data
    predicted = _open(given, options)
    dataset, task = predicted.dataset, predicted.task
    announce(dataset)
    dataset.raise_errors()
    task.check_rules(options.rules)
    chosen = _without_dropped(_choose_videos(predicted, data.test), dataset, data.drop)
    videos = dataset.require_videos(sorted(chosen))
    announce(dataset, videos=list(chosen))
    predictions = [(video, predicted.source.read(chosen[video.id])) for video in videos]
    fps = _rate(predicted, predictions, data)
    origin = _origin(predicted, list(chosen), fps, options)
    origin = replace(origin, names=names_of(given if isinstance(given, Path) else None, data))
    origin = origin.having_seen(_seen(given, chosen))
    if folder := _evaluation_folder(given, predicted):
        origin = origin.with_cautions_of(read_results(folder / RESULTS))
        predictions = [(v, with_other_outputs(folder, chosen[v.id], p)) for v, p in predictions]
    aligned = [
        align(
            video.at_rate(fps),
            task.labelled,
            prediction,
            is_ours=predicted.about is not None,
            overlap=options.overlap,
            every_frame="label_fps" not in data.model_fields_set,
        )
        for video, prediction in predictions
    ]
    rules = options.rules.for_dataset(data)
    return score_predictions(aligned, dataset.classes, task, rules, origin, options.overlap)


def _open(given: Path | Mapping[str, Scores], options: Scoring) -> Predicted:
    if isinstance(given, Mapping):
        return open_returned(given, options.data, options.task)
    if not given.exists():
        raise InputError(f"{given}: no such file or folder")
    if Run(given).exists:
        raise InputError(f"{given}: is a run, not predictions. Score it with `spirit eval {given}`")
    return open_predicted(given, options.data, options.phases_as, options.task)


def _seen(given: Path | Mapping[str, Scores], chosen: Mapping[str, str]) -> Seen:
    """Return the ids of the scored videos that the model has learnt from."""
    seen = seen_in(given)
    return Seen(
        [id for id, name in chosen.items() if name in seen.trained_on],
        [id for id, name in chosen.items() if name in seen.selected_on],
    )


def _evaluation_folder(given: Path | Mapping[str, Scores], predicted: Predicted) -> Path | None:
    """Return the folder of the evaluation that wrote these predictions, if one did."""
    if not (isinstance(given, Path) and predicted.about):
        return None
    folder, names = given.resolve().parent, predicted.task.class_names
    is_evaluation = given.resolve().stem == PREDICTIONS and (folder / RESULTS).is_file()
    has_same_columns = names(predicted.about.classes) == names(predicted.dataset.classes)
    return folder if is_evaluation and has_same_columns else None


def _rate(predicted: Predicted, predictions: Sequence[tuple[Video, Prediction]], data: Data) -> int:
    """Return how many times a second to score: as the user says, or as the predictions do."""
    dataset, about, fps = predicted.dataset, predicted.about, data.label_fps
    if "label_fps" not in data.model_fields_set:
        fps = about.label_fps if about else predicted_rate(dataset, predictions)
    elif about and about.label_fps != fps and any(_count_samples(*pair) for pair in predictions):
        raise InputError(
            f"{predicted.path}: has {about.label_fps} predictions a second, and data.label_fps is "
            f"{fps}. Leave out data.label_fps"
        )
    check_rate(dataset, predicted.task.track, fps, is_chosen=True)
    dataset.raise_errors()
    return fps


def _count_samples(video: Video, prediction: Prediction) -> bool:
    """Whether the numbers of predictions mean another time at another rate."""
    return not video.numbering and prediction.seconds is None


def _origin(predicted: Predicted, ids: list[str], fps: int, options: Scoring) -> Origin:
    dataset, task, about, data = predicted.dataset, predicted.task, predicted.about, options.data
    notices = []
    not_scored = [id for id in dataset.labelled_for(task.track).ids if id not in ids]
    forgotten = [id for id in not_scored if id not in dataset_ids(dataset, data.drop)]
    if forgotten and data.test is None:
        cause = "These labelled videos have no predictions, so they were not scored"
        notices.append(notify(f"{cause}: {some(forgotten, 50)}"))
    official = [name for name, test in official_tests(dataset).items() if set(test) == set(ids)]
    own_name = "the predicted videos" if data.test is None else "listed"
    doubts = list(predicted.doubts)
    if options.rules.tolerance:
        # The dataset's doubts are about its rate, which only relaxed scores depend on.
        doubts += [dataset.doubts[id] for id in ids if id in dataset.doubts]
    counts = {name_key(name): count for name, count in about.train_counts.items()} if about else {}
    names = task.class_names(dataset.classes) if counts else []
    train_counts = [counts.get(name_key(name), 0) for name in names]
    if train := dataset.require_videos(dataset_ids(dataset, data.train or [])):
        train_counts = task.counts([v.at_rate(fps) for v in train], dataset.classes).tolist()
    return Origin(
        official[0] if official else own_name,
        official=bool(official),
        mode=about.mode if about else "unknown",
        train_counts=train_counts,
        not_scored=not_scored,
        doubts=doubts,
        notices=[*notices, *notices_on(dataset, ids, task.track)],
    )


def _without_dropped(chosen: dict[str, str], dataset: Dataset, drop: list[str]) -> dict[str, str]:
    dropped = dataset_ids(dataset, drop)
    if unknown := [id for id in dropped if id not in dataset.ids]:
        raise InputError(f"data.drop names {some(unknown)}, which {dataset.root} does not have")
    if set(chosen) <= set(dropped):
        raise InputError("data.drop leaves no video to score")
    return {id: name for id, name in chosen.items() if id not in dropped}


def _choose_videos(predicted: Predicted, test: Sequence[str] | None) -> dict[str, str]:
    """Map the ids of the videos to score to the names that the predictions give them."""
    path, dataset, videos = predicted.path, predicted.dataset, predicted.source.videos
    names = dict(zip(dataset_ids(dataset, videos), videos, strict=True))
    if not names or len(names) < len(videos):
        raise InputError(f"{path}: holds {'a video twice' if names else 'no video'}")
    if dataset.max_clip_seconds and not names.keys() & set(dataset.ids):
        raise InputError(
            f"{path}: predicts {some(names)}, but {dataset.root} labels whole operations, such as "
            f"{dataset.ids[0]}. `spirit predict` takes each folder of a clip as a recording, so "
            f"its predictions cannot be scored here. Use `spirit eval RUN --set data.root="
            f"{dataset.root} --set data.format={dataset.format}` instead"
        )
    if test is None:
        if unknown := [id for id in names if id not in dataset.ids]:
            hint = suggestion(unknown[0], dataset.ids)
            raise InputError(
                f"{path}: predicts {some(unknown)}, without labels in {dataset.root}; choose "
                f"the videos to score with --set data.test=[...]{hint}"
            )
        return names
    wanted = [video.id for video in dataset.require_videos(dataset_ids(dataset, test))]
    if not wanted:
        raise InputError("data.test is empty; list the videos to score, or leave it out")
    if absent := [id for id in wanted if id not in names]:
        raise InputError(f"{path}: has no predictions for {some(absent)}, which data.test lists")
    return {id: names[id] for id in wanted}
