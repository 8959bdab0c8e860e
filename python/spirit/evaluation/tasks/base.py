"""What a task owns: its targets, activation, loss, validation score, metrics and files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from spirit.data.labels.classes import difference
from spirit.data.readers.phase_values import Spelling
from spirit.data.records import Classes, Dataset, Integers, Video, plural
from spirit.errors import InputError
from spirit.evaluation.intervals import score_interval
from spirit.evaluation.metrics import Floats, average_precision, centre_rows, mean, plain
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.about import About, write_about
from spirit.evaluation.predictions.arrays import array_files, read_array
from spirit.evaluation.predictions.phases import phase_files
from spirit.evaluation.predictions.scores import PredictionSource, Scores, best_classes
from spirit.evaluation.predictions.triplets import (
    json_source,
    json_width,
    read_triplet_array,
    write_triplets,
)
from spirit.evaluation.reports.presentation import Presentation, Results
from spirit.evaluation.rules import Rules

if TYPE_CHECKING:
    from torch import Tensor


class Task:
    """A kind of label. A subclass needs `track`. Importing a task imports no torch.

    Labels come in levels: a triplet, for one, also says which instrument is at work. At an
    exclusive level a frame has one class; at any other it has a set of them.

    Attributes:
        track: The track that it learns.
        is_exclusive: Whether a frame has one class, and not a set of them.
        name: What results and messages call it; by default its track.
        level: The level that is scored; by default named as the track.
        exclusive: The exclusive levels.
        loss: The default of `train.loss`.
        two_stage: Whether the usual recipe ends in a sequence model.
        presentation: How the results of one of our own tasks are shown.
        folder_files: The pattern of its files, if `spirit predict` can write a folder of them.
    """

    name: ClassVar[str]
    track: ClassVar[str]
    is_exclusive: ClassVar[bool] = False
    level: ClassVar[str]
    exclusive: ClassVar[tuple[str, ...]] = ()
    loss: ClassVar[str] = "cross-entropy"
    two_stage: ClassVar[bool] = False
    presentation: ClassVar[Presentation]
    folder_files: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "track"):
            raise InputError(f'the task {cls.__name__} needs the track to learn: track = "NAME"')
        if "track" in vars(cls):
            cls.name = vars(cls).get("name", plural(cls.track))
            cls.level = vars(cls).get("level", cls.track)
        if cls.is_exclusive:
            cls.exclusive = (cls.level,)

    # Labels.

    def levels(self, classes: Classes) -> dict[str, list[str]]:
        """Return the class names at each level; nothing if `classes` has none for this task."""
        names = classes.names(self.track)
        return {self.level: list(names)} if names else {}

    def targets(self, video: Video, classes: Classes, level: str) -> NDArray[Any]:
        """Return a row per frame: a class id or -1 at an exclusive level, and else flags [C]."""
        if self.is_exclusive:
            return video.ids(self.track)
        return video.flags(self.track, len(classes.names(self.track)))

    def classes_named(self, names: Sequence[str]) -> Classes:
        """Return the classes of a model whose scores have these columns."""
        return Classes(None, **{self.track: names})

    def class_names(self, classes: Classes) -> list[str]:
        """Return the names of the columns of this task's scores."""
        return self.levels(classes).get(self.level, [])

    def require(self, dataset: Dataset) -> None:
        """Raise unless a dataset has labels for this task, and one at a time if it is exclusive."""
        dataset.require_track(self.track)
        if not self.is_exclusive:
            return
        count = len(dataset.classes.names(self.track))
        faulty = {problem.video for problem in dataset.problems if problem.is_error}
        sound = [video for video in dataset.videos.values() if video.id not in faulty]
        for video in sound:
            several = video.seconds[video.flags(self.track, count).sum(axis=1) > 1]
            if len(several):
                raise InputError(
                    f"{video.label_file}: {video.id} has several {self.name} at {several[0]:g} s, "
                    "and the task takes one at a time. Mend the labels, or leave out is_exclusive"
                )

    def difference(self, a: Classes, b: Classes) -> str | None:
        """Describe the first difference between two lists of classes, if they have one."""
        return difference(a, b, self.track)

    def labelled(self, video: Video) -> Video:
        """Keep the frames for which a person has said what they show."""
        if self.is_exclusive:
            return video.rows(video.ids(self.track) >= 0)
        return video.rows(video.annotated(self.track))

    def loader_labels(
        self, video: Video, classes: Classes, levels: Sequence[str]
    ) -> dict[str, Any]:
        """Return the arguments of `loader.Labels` that put these levels into a batch."""
        return {level: self.targets(video, classes, level) for level in levels}

    def flags(self, video: Video, classes: Classes, level: str) -> NDArray[np.bool_]:
        """Return [frames, C]: which classes each frame shows."""
        targets = self.targets(video, classes, level)
        if level not in self.exclusive:
            return targets
        return targets[:, None] == np.arange(len(self.levels(classes)[level]))

    def counts(
        self, videos: Sequence[Video], classes: Classes, level: str | None = None
    ) -> Integers:
        """Count the samples that show each class, by default of the scored level."""
        level = level or self.level
        counts = np.zeros(len(self.levels(classes)[level]), np.int64)
        for video in videos:
            counts += self.flags(video, classes, level).sum(axis=0)
        return counts

    # Models.

    def head_for(self, name: str) -> str:
        """Return the head that `model.head` means here. Its default is a head for triplets."""
        return "clip" if name in ("spirit", "flat") else name

    def activate(self, logits: Tensor, level: str) -> Tensor:
        """Turn logits into scores from 0 to 1."""
        logits = logits.float()
        return logits.softmax(dim=-1) if level in self.exclusive else logits.sigmoid()

    # Results.

    def metrics(self, truth: NDArray[Any], scores: Floats) -> dict[str, float]:
        """Score one video's `targets` against its scores [N, C], in numbers of at most 1.

        Results are means over the videos, without NaN. The highest first metric selects the epoch.
        """
        if self.is_exclusive:
            return {"accuracy": float(np.mean(best_classes(scores) == truth))}
        return {"mAP": float(mean(average_precision(truth, scores)))}

    def _checked_metrics(self, truth: NDArray[Any], scores: Floats) -> dict[str, float]:
        found = self.metrics(truth, scores)
        if not (isinstance(found, dict) and found and all(np.ndim(x) == 0 for x in found.values())):
            raise InputError(f"{type(self).__name__}.metrics must return numbers by their names")
        return found

    def validation_score(self, videos: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
        """Score each video's targets and logits, as one number. Higher is better; NaN is none."""
        activate = partial(softmax, axis=1) if self.is_exclusive else expit
        scored = (self._checked_metrics(truth, activate(logits)) for truth, logits in videos)
        return float(mean(np.array([next(iter(metrics.values())) for metrics in scored])))

    def check_rules(self, rules: Rules) -> None:
        """Refuse the choices of protocol that mean nothing for this task."""
        if rules != Rules():
            raise InputError(
                f"--protocol, --no-nulls, --relaxed and --background do not apply to {self.name}. "
                "The first two are for triplets, and the others for phases"
            )

    def results(
        self, pairs: Sequence[Pair], classes: Classes, rules: Rules, train_counts: Sequence[int]
    ) -> Results:
        """Compute the metrics, with those of a model's other outputs in `Pair.other_outputs`."""
        count = len(self.class_names(classes))
        scores = [pair.class_scores(count) for pair in pairs]
        by_video = {
            pair.video.id: self._checked_metrics(
                self.targets(pair.video, classes, self.level), rows
            )
            for pair, rows in zip(pairs, scores, strict=True)
        }
        names = list(by_video[pairs[0].video.id])
        table = np.array(
            [[metrics[name] for name in names] for metrics in by_video.values()], float
        )

        def means(rows: Floats) -> dict[str, Any]:
            return {name: mean(column) for name, column in zip(names, rows.T, strict=True)}

        by_class = self.class_rows(pairs, scores, classes, train_counts)
        results = {
            "protocol": {
                "task": self.name,
                "track": self.track,
                "name": "own",
                "averaging": "within each video, then over the videos",
                "classes_counted": sum(row["frames"] > 0 for row in by_class),
            },
            "metrics": means(table),
            "intervals": {name: score_interval(table[:, [k]]) for k, name in enumerate(names)},
            "by_video": by_video,
            "by_centre": {
                centre: {"videos": len(rows), **means(table[rows])}
                for centre, rows in centre_rows([pair.centre for pair in pairs]).items()
            },
            "by_class": by_class,
        }
        return plain(results)

    def class_rows(
        self,
        pairs: Sequence[Pair],
        scores: Sequence[Floats],
        classes: Classes,
        train_counts: Sequence[int],
    ) -> list[dict[str, Any]]:
        """Return each class's AP over all frames together, and how many frames show it."""
        truth = np.concatenate([self.flags(pair.video, classes, self.level) for pair in pairs])
        ap = average_precision(truth, np.concatenate(scores))
        columns = zip(self.class_names(classes), ap, truth.sum(axis=0), strict=True)
        rows = [{"name": name, "ap": value, "frames": count} for name, value, count in columns]
        for row, count in zip(rows, train_counts, strict=False):
            row["train_frames"] = count
        return rows

    # Prediction files.

    def reads(self, path: Path) -> bool:
        """Whether a file or folder is of a kind that can hold this task's predictions."""
        return not phase_files(path) and (path.is_file() or bool(array_files(path)))

    def fits(self, path: Path, classes: Classes) -> bool:
        """Whether its rows have this task's width, which tells apart tasks that both read it."""
        if files := array_files(path):
            first = read_array(next(iter(files.values())))[1]
            return first.shape[1:] == (len(self.class_names(classes)),)
        return json_width(path) == len(self.class_names(classes))

    def open_predictions(
        self, path: Path, classes: Classes, spelling: Spelling | None
    ) -> PredictionSource:
        """Open the challenge's JSON file, or an array [frames, C] for each video."""
        count = len(self.class_names(classes))
        if files := array_files(path):
            return PredictionSource(
                list(files), lambda id: read_triplet_array(files[id], count, self.name)
            )
        return json_source(path, count, self.name)

    def write_predictions(self, path: Path, videos: Mapping[str, Scores], about: About) -> None:
        """Write the field's format: the folder `path`, or a file that adds a suffix to it."""
        write_triplets(path.with_suffix(".json"), videos)
        write_about(path.with_suffix(".json"), about)

    def segment_cells(self, classes: Classes) -> tuple[list[str], list[list[str]]]:
        """Return the label columns of a table of segments, and each class's cells in them."""
        return [self.track], [[name] for name in self.class_names(classes)]
