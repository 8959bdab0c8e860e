"""A config's dataset and split, checked before anything is downloaded."""

from __future__ import annotations

from dataclasses import dataclass, field

from spirit.config.schema import Config, Data
from spirit.datasets.classes import difference
from spirit.datasets.recordings import open_dataset, open_recordings
from spirit.datasets.records import Classes, Dataset, Video
from spirit.datasets.sampling import Recording
from spirit.datasets.splits import PARTS, Split, leaks, make_split
from spirit.errors import InputError


def with_root(data: Data) -> Data:
    """Draw a demo's dataset if it is not there, and point at it."""
    if not data.generate:
        return data
    from spirit.demo import ensure_dataset

    return data.model_copy(update={"root": ensure_dataset(data.generate, data.root)})


def require_classes(dataset: Dataset, classes: Classes, task: str) -> None:
    dataset.require(task)
    if cause := difference(dataset.classes, classes, task):
        raise InputError(f"{dataset.root}: its {task} are not the model's: {cause}")


@dataclass
class Corpus:
    """Recordings are opened on first use, since opening reads a video file through."""

    config: Config
    dataset: Dataset
    split: Split
    _opened: dict[str, list[Recording]] = field(default_factory=dict)

    def videos(self, part: str) -> list[Video]:
        return self.dataset.sound(self.split.lists[part])

    def quality(self, part: str) -> int | None:
        return None if part == "test" else self.config.cache.quality

    def recordings(self, part: str) -> list[Recording]:
        if part not in self._opened:
            # The videos that are read in every epoch share one budget for their stores.
            parts = ["test"] if part == "test" else ["train", "val"]
            ids = [id for own in parts for id in self.split.lists[own]]
            opened = open_recordings(self.dataset, ids, self.config, training=part != "test")
            for own in parts:
                self._opened[own] = [r for r in opened if r.video.id in self.split.lists[own]]
        return self._opened[part]

    def open_all(self) -> None:
        """Find a missing frame now, and not after days of training."""
        for part in reversed(PARTS):
            self.recordings(part)


def open_corpus(config: Config, classes: Classes | None = None) -> Corpus:
    """Read labels and make the split. With `classes`, the dataset must have those."""
    dataset = open_dataset(with_root(config.data), classes)
    dataset.sound([])
    dataset.require(config.task)
    if config.model.phase_head:
        dataset.require("phases")
    if classes:
        require_classes(dataset, classes, config.task)
    split = make_split(dataset, config.data)
    if found := leaks(dataset, split.lists):
        raise InputError("\n".join(found[:8]))
    listed = [id for part in PARTS for id in split.lists[part]]
    if split.official and (absent := set(listed) - set(dataset.ids)):
        raise InputError(
            f"{dataset.root}: lacks {len(absent)} of the {len(listed)} videos of the official "
            f"split ({split.name}), such as {min(absent)}. Add them, or list your own in "
            "data.train, data.val and data.test, or set data.split = 'random'"
        )
    dataset.sound(listed)
    if not split.lists["train"] and config.adapt.method != "none":
        raise InputError(f"{dataset.root}: the split ({split.name}) leaves no video to train on")
    train = dataset.sound(split.lists["train"])
    if train and not any(len(video.labelled_for(config.task).numbers) for video in train):
        raise InputError(
            f"{dataset.root}: none of the training videos has labels for {config.task}"
        )
    return Corpus(config, dataset, split)
