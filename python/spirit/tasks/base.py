"""What a task owns: its targets, activation, loss, validation score, metrics and files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spirit.datasets.classes import difference
from spirit.datasets.records import Classes
from spirit.predictions.about import About, write_about
from spirit.predictions.triplets import write_triplets

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from torch import Tensor

    from spirit.datasets.readers.phase_values import Spelling
    from spirit.datasets.records import Dataset, Integers, Video
    from spirit.evaluation.pairs import Pair
    from spirit.evaluation.presentation import Presentation, Results
    from spirit.evaluation.rules import Rules
    from spirit.predictions.scores import Scores
    from spirit.predictions.sources import Source


class Task(ABC):
    """A kind of label. Importing a task imports no torch.

    Labels come in levels: a triplet, for one, also says which instrument is at work. At an
    exclusive level a frame has one class; at any other it has a set of them.

    Attributes:
        name: The value of the config's `task`.
        track: The track that it learns.
        level: The level that is scored.
        exclusive: The exclusive levels.
        loss: The default of `train.loss`.
        two_stage: Whether the usual recipe ends in a sequence model.
        presentation: How its results are shown.
        folder_files: The pattern of its files, if `spirit predict` can write a folder of them.
    """

    name: ClassVar[str]
    track: ClassVar[str]
    level: ClassVar[str]
    exclusive: ClassVar[tuple[str, ...]] = ()
    loss: ClassVar[str] = "cross-entropy"
    two_stage: ClassVar[bool] = False
    presentation: ClassVar[Presentation]
    folder_files: ClassVar[str | None] = None

    @property
    def is_exclusive(self) -> bool:
        """Whether a frame has one class of the scored level, and not a set of them."""
        return self.level in self.exclusive

    # Labels.

    def levels(self, classes: Classes, phase_head: bool = False) -> dict[str, list[str]]:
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
        """Raise unless a dataset has labels for this task."""
        dataset.require_track(self.track)

    def difference(self, a: Classes, b: Classes) -> str | None:
        """Describe the first difference between two lists of classes, if they have one."""
        return difference(a, b, self.track)

    def labelled(self, video: Video) -> Video:
        """Keep the frames for which a person has said what they show."""
        if self.is_exclusive:
            return video.rows(video.ids(self.track) >= 0)
        return video.rows(video.looked_at(self.track))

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
        return targets[:, None] == np.arange(len(self.levels(classes, phase_head=True)[level]))

    def counts(
        self, videos: Sequence[Video], classes: Classes, level: str | None = None
    ) -> Integers:
        """Count the samples that show each class, by default of the scored level."""
        level = level or self.level
        counts = np.zeros(len(self.levels(classes, phase_head=True)[level]), np.int64)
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

    @abstractmethod
    def validation_score(self, videos: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
        """Score each video's targets and logits, as one number. Higher is better; NaN is none."""

    # Results.

    @abstractmethod
    def check_rules(self, rules: Rules) -> None:
        """Refuse the choices of protocol that mean nothing for this task."""

    @abstractmethod
    def results(
        self, pairs: Sequence[Pair], classes: Classes, rules: Rules, train_counts: Sequence[int]
    ) -> Results:
        """Compute the metrics, with those of a model's other outputs in `Pair.heads`."""

    # Prediction files.

    @abstractmethod
    def reads(self, path: Path) -> bool:
        """Whether a file or folder is of a kind that can hold this task's predictions."""

    @abstractmethod
    def fits(self, path: Path, classes: Classes) -> bool:
        """Whether its rows have this task's width, which tells apart tasks that both read it."""

    @abstractmethod
    def open_predictions(self, path: Path, classes: Classes, spelling: Spelling | None) -> Source:
        """Open anyone's predictions."""

    @abstractmethod
    def write_predictions(
        self, path: Path, videos: Mapping[str, Scores], classes: Classes, online: bool
    ) -> None:
        """Write the field's format: the folder `path`, or a file that adds a suffix to it."""

    def write_json(
        self, path: Path, videos: Mapping[str, Scores], classes: Classes, online: bool
    ) -> None:
        """Write the challenge's form, and beside it what its columns are."""
        write_triplets(path, videos)
        own = classes.only(self.track)
        fps = next((scores.label_fps for scores in videos.values()), 1)
        write_about(path, About(own, fps, "online" if online else "offline"))

    def segment_cells(self, classes: Classes) -> tuple[list[str], list[list[str]]]:
        """Return the label columns of a table of segments, and each class's cells in them."""
        return [self.track], [[name] for name in self.class_names(classes)]
