"""`spirit score`: anyone's predictions against labels. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spirit.config.schema import Data
from spirit.config.settings import Overrides, for_dataset
from spirit.data.rates import check_rate
from spirit.data.readers.phase_values import Spelling
from spirit.data.recordings import announce, notices_on
from spirit.data.records import Dataset, Video
from spirit.data.splits import official_tests, spelt
from spirit.errors import InputError, notify, show_notices, some, suggestion
from spirit.evaluation.pairs import Pair, join
from spirit.evaluation.predictions.opening import open_predicted, predicted_rate
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.reports.results import Origin, Results, evaluate, names_of
from spirit.evaluation.rules import Protocol, Rules
from spirit.storage.outputs import Outputs
from spirit.storage.runs.folder import Run
from spirit.storage.runs.trained import Location

_KEYS_USED = {
    "root",
    "format",
    "format_options",
    "classes",
    "columns",
    "steps",
    "label_fps",
    "fps",
    "train",
    "test",
}


@dataclass(frozen=True)
class Scored:
    results: Results
    pairs: list[Pair]
    names: list[str]


@dataclass(frozen=True)
class Reading:
    """How to read others' predictions.

    Attributes:
        overlap: Leave out the labelled frames that have no prediction, and say how many.
        phases_as: What the values of phase files are. By default each file must tell.
        task: What is predicted. By default the files tell which of our own tasks.
    """

    overlap: bool = False
    phases_as: Spelling | None = None
    task: str | None = None


STRICT = Reading()


def score(
    predictions: Location,
    *,
    data: Location,
    format: str,
    overrides: Overrides | None = None,
    protocol: Protocol = "paper",
    nulls: bool = True,
    relaxed: float = 0,
    overlap: bool = False,
    phases_as: Spelling | None = None,
    task: str | None = None,
    report: Location | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score anyone's predictions, and return what `spirit score --json` prints.

    Args:
        predictions: What `spirit predict` wrote, or others' JSON, `-phase.txt` or NumPy files.
        data: The dataset, or its label folder.
        format: Its layout, such as "cholect50".
        overrides: Keys of `[data]`, as in `{"data.test": ["VID01"]}`.
        protocol: For triplets: whose averaging.
        nulls: For triplets: count the null triplets in AP_IVT.
        relaxed: For phases: forgive a change that is this many seconds early or late.
        overlap: Score only the frames with both a label and a prediction, and count the rest.
        phases_as: What predicted phases are, where a file could be read two ways.
        task: What is predicted, if that is a task of your own, such as "my_idea.py:Grade".
        report: An HTML file to write.
        overwrite: Replace it even if `score` did not write it.

    Raises:
        InputError: A file is missing or wrong. The message gives the cause and the cure.
    """
    show_notices()
    path, page = Path(predictions).expanduser(), Path(report).expanduser() if report else None
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the name of a report must end in .html")
    outputs = Outputs("score", overwrite)
    if page:
        outputs.file(page)
    how = scoring_of(data, format, overrides, protocol, nulls, relaxed, overlap, phases_as, task)
    scored = score_files(path, *how)
    if page:
        from spirit.evaluation.reports.report import write_report

        with outputs.guarding():
            write_report(page, path.absolute().name, scored.results, scored.pairs, scored.names)
    return scored.results


def scoring_of(
    data: Location | None = None,
    format: str | None = None,
    overrides: Overrides | None = None,
    protocol: Protocol = "paper",
    nulls: bool = True,
    relaxed: float = 0,
    overlap: bool = False,
    phases_as: Spelling | None = None,
    task: str | None = None,
) -> tuple[Data, Rules, Reading]:
    """Check the arguments that `score`, `compare` and `table` share."""
    if bool(data) != bool(format):
        raise InputError("--data and --format go together")
    labels = for_dataset(Path(data).expanduser() if data else None, format, overrides or {}).data
    return labels, Rules.of(protocol, nulls, relaxed), Reading(overlap, phases_as, task)


def score_files(path: Path, data: Data, rules: Rules, reading: Reading = STRICT) -> Scored:
    """Score the videos of `data.test`, or else those that were predicted.

    `data.train` tells rare classes from frequent ones.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if Run(path).exists:
        raise InputError(f"{path}: is a run; `spirit eval` scores it, and leaves predictions in it")
    notices = []
    if unused := [f"data.{key}" for key in sorted(data.model_fields_set - _KEYS_USED)]:
        notices.append(notify(f"{some(unused)}: not used in scoring; data.test chooses the videos"))
    predicted = open_predicted(path, data, reading.phases_as, reading.task)
    dataset, task, about = predicted.dataset, predicted.task, predicted.about
    announce(dataset)
    dataset.raise_errors()
    task.check_rules(rules)
    chosen = _choose_videos(path, predicted.source.videos, dataset, data.test)
    videos = dataset.require_videos(sorted(chosen))
    announce(dataset, videos=list(chosen))
    predictions = [(video, predicted.source.read(chosen[video.id])) for video in videos]
    is_chosen, fps = "label_fps" in data.model_fields_set, data.label_fps
    if not is_chosen:
        fps = about.label_fps if about else predicted_rate(dataset, predictions)
    elif about and about.label_fps != fps and any(_count_samples(*pair) for pair in predictions):
        raise InputError(
            f"{path}: has {about.label_fps} predictions a second; leave out data.label_fps"
        )
    check_rate(dataset, task.track, fps, is_chosen=True)
    dataset.raise_errors()
    pairs = [
        join(video.at_rate(fps), task.labelled, prediction, reading.overlap, not is_chosen)
        for video, prediction in predictions
    ]

    rest = [id for id in dataset.labelled_for(task.track).ids if id not in chosen]
    if rest and data.test is None:
        notices.append(notify(f"Not predicted, so not scored: {some(rest, 50)}"))
    official = next(
        (name for name, ids in official_tests(dataset).items() if set(ids) == set(chosen)), None
    )
    doubts = dict.fromkeys(dataset.doubts[id] for id in chosen if id in dataset.doubts)
    origin = Origin(
        official or ("the predicted videos" if data.test is None else "listed"),
        bool(official),
        about.mode if about else "unknown",
        not_scored=rest,
        overlap=reading.overlap,
        # Only relaxed scores depend on the rate.
        doubts=[*(doubts if rules.tolerance else ()), *predicted.doubts],
        notices=[*notices, *notices_on(dataset, list(chosen), task.track)],
    )
    train = dataset.require_videos(spelt(dataset, data.train or []))
    counts = (
        task.counts([video.at_rate(fps) for video in train], dataset.classes).tolist()
        if train
        else []
    )
    results = evaluate(pairs, dataset.classes, task, rules, origin, counts)
    return Scored(results | names_of(path, data), pairs, task.class_names(dataset.classes))


def _count_samples(video: Video, prediction: Prediction) -> bool:
    """Whether the numbers of predictions mean another time at another rate."""
    return not video.numbering and prediction.seconds is None


def _choose_videos(
    path: Path, predicted: Sequence[str], dataset: Dataset, test: Sequence[str] | None
) -> dict[str, str]:
    """Map the ids of the videos to score to the names that the predictions give them."""
    names = dict(zip(spelt(dataset, predicted), predicted, strict=True))
    if not names or len(names) < len(predicted):
        raise InputError(f"{path}: holds {'a video twice' if names else 'no video'}")
    if test is None:
        if unknown := [id for id in names if id not in dataset.ids]:
            hint = suggestion(unknown[0], dataset.ids)
            raise InputError(
                f"{path}: predicts {some(unknown)}, without labels in {dataset.root}; choose "
                f"the videos to score with --set data.test=[...]{hint}"
            )
        return names
    wanted = [video.id for video in dataset.require_videos(spelt(dataset, test))]
    if not wanted:
        raise InputError("data.test is empty; list the videos to score, or leave it out")
    if absent := [id for id in wanted if id not in names]:
        raise InputError(f"{path}: has no predictions for {some(absent)}, of data.test")
    return {id: names[id] for id in wanted}
