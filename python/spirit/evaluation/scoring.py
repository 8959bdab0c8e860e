"""The one function that scores: labels and predictions in, results out.

`train`, `eval`, `score`, the report over folds and `spirit.metrics` all call `score_predictions`.
They differ only in where their predictions come from, which they describe in an `Origin`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spirit.config.schema import Data
from spirit.data.lineage import Seen
from spirit.data.records import Classes, Video
from spirit.errors import notify, some
from spirit.evaluation import intervals
from spirit.evaluation.pairs import Pair, join
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks import Task
from spirit.storage.files import hub_name
from spirit.storage.versions import package_versions

FORMAT, VERSION = "spirit-results", 1
_NOT_HELD_OUT = (
    "or on another video of the same case, or it builds on a model that was, through train.init, a "
    "teacher or its features. So this is no held-out result"
)


@dataclass(frozen=True)
class Origin:
    """Which videos were predicted, by what model, and what else a reader of the scores must know.

    Attributes:
        split: The name of the set of videos, such as "test of Cholec80".
        official: They are a benchmark's published test videos.
        mode: "online" if each prediction used the past alone, "offline", or "unknown".
        train_counts: How many training frames show each class, if that is known.
        trained_on: The videos that the model was trained on, though they should be held out.
        selected_on: The videos whose score chose the model's epoch.
        not_scored: The labelled videos that have no predictions.
        doubts: Sentences on what had to be assumed of the files.
        notices: The command's notices that bear on the scores.
        details: More entries for the protocol, such as an ensemble's members.
        names: What `names_of` gives.
    """

    split: str
    official: bool = False
    mode: str = "unknown"
    train_counts: Sequence[int] = ()
    trained_on: Sequence[str] = ()
    selected_on: Sequence[str] = ()
    not_scored: Sequence[str] = ()
    doubts: Sequence[str] = ()
    notices: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, Any] = field(default_factory=dict)

    def having_seen(self, seen: Seen, expected: str = "") -> Origin:
        """Say that the videos which the model has learnt from are not held out.

        Args:
            expected: "train" or "val", if the user asked for that part of the split by name.
        """
        name, notices = self.split, []
        for part, verb, ids in (
            ("train", "trained", seen.trained_on),
            ("val", "selected", seen.selected_on),
        ):
            if ids and part != expected:
                name = f"{name}, but {verb} on {some(ids)}"
                notices.append(notify(f"The model was {verb} on {some(ids)}, {_NOT_HELD_OUT}"))
        return replace(
            self,
            split=name,
            official=self.official and not notices,
            trained_on=seen.trained_on,
            selected_on=seen.selected_on,
            notices=[*notices, *self.notices],
        )

    def with_cautions_of(self, stored: Results) -> Origin:
        """Add all that an earlier evaluation of the same predictions had to say about them."""
        keys = ("trained_on", "selected_on", "doubts", "notices")
        merged: Any = {key: [*getattr(self, key), *stored["protocol"].get(key, ())] for key in keys}
        return replace(self, **merged)


@dataclass(frozen=True)
class Evaluation:
    """One track's results, and the labels and predictions behind them, which a report draws."""

    task: Task
    classes: Classes
    origin: Origin
    pairs: list[Pair]
    results: Results

    @property
    def class_names(self) -> list[str]:
        return self.task.class_names(self.classes)


def score_predictions(
    videos: Sequence[tuple[Video, Prediction]],
    classes: Classes,
    task: Task,
    rules: Rules,
    origin: Origin,
    overlap: bool = False,
) -> Evaluation:
    """Score each video's prediction against its labels.

    Args:
        videos: Each video's labels, with its prediction under the same frame numbers.
        classes: What the labels' ids and the predictions' columns mean.
        task: Chooses the track and the metrics.
        rules: The user's choices of protocol.
        origin: Goes into the results, under `protocol`.
        overlap: Leave out the labelled frames that have no prediction, and count them.
    """
    pairs = [join(task.labelled(video), prediction, overlap) for video, prediction in videos]
    results = task.results(pairs, classes, rules, origin.train_counts)
    ids = [pair.video.id for pair in pairs]
    notices = [
        *origin.notices,
        *(notice for _, prediction in videos for notice in prediction.notices),
    ]
    results["protocol"] |= {
        "split": origin.split,
        "official": origin.official,
        "mode": origin.mode,
        "videos": ids,
        "frames": sum(len(pair.video.numbers) for pair in pairs),
        "not_scored": list(origin.not_scored),
        "trained_on": [id for id in ids if id in origin.trained_on],
        "selected_on": [id for id in ids if id in origin.selected_on],
        "left_out": _left_out(pairs) if overlap else None,
        "interval": intervals.METHOD,
        "doubts": list(dict.fromkeys(origin.doubts)),
        "notices": [notice for notice in dict.fromkeys(notices) if notice not in origin.doubts],
        **origin.details,
    }
    header = {"format": FORMAT, "version": VERSION}
    footer = {"versions": package_versions(), **origin.names}
    return Evaluation(task, classes, origin, pairs, header | results | footer)


def _left_out(pairs: Sequence[Pair]) -> dict[str, Any]:
    return {
        "labelled_frames": sum(pair.labels_left_out for pair in pairs),
        "predicted_frames": sum(pair.predictions_left_out for pair in pairs),
        "labelled_by_video": {p.video.id: p.labels_left_out for p in pairs if p.labels_left_out},
    }


def names_of(run: Path | None, data: Data) -> Results:
    """Name what was scored, which is a run, a weights file or predictions, and on which dataset."""
    dataset = {"root": str(data.root) if data.root else None, "format": data.format}
    if run is None:
        return {"run": None, "dataset": dataset}
    name = hub_name(run)
    return {"run": f"hf://{name}" if name else str(run.resolve()), "dataset": dataset}
