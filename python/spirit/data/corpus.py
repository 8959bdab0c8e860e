"""A config's dataset and split, checked before anything is downloaded."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from spirit.config.schema import CLIP_KEYS, Config, Data
from spirit.data.checks.missing import missing_dataset
from spirit.data.checks.problems import Problem, distinct
from spirit.data.labels.classes import difference
from spirit.data.recordings import (
    announce,
    check_recordings,
    notices_on,
    open_dataset,
    open_recordings,
)
from spirit.data.records import Classes, Dataset, Video, plural
from spirit.data.sampling import Recording, Sampling
from spirit.data.sources.joined import parts_of
from spirit.data.splits import (
    Split,
    copy_leaks,
    dataset_ids,
    leaks,
    make_split,
    with_more_training,
)
from spirit.errors import InputError, MissingPrerequisites, log, some
from spirit.evaluation.rules import require_background
from spirit.evaluation.tasks import task_named
from spirit.evaluation.tasks.tracks import Tracks
from spirit.loader import Frames


def with_root(data: Data) -> Data:
    """Draw a demo's dataset if it is not there, and point at it."""
    if not data.generate:
        return data
    from spirit.data.demo import ensure_dataset

    return data.model_copy(update={"root": ensure_dataset(data.generate, data.root)})


def require_classes(dataset: Dataset, classes: Classes, track: str) -> None:
    dataset.require_track(track)
    if cause := difference(dataset.classes, classes, track):
        raise InputError(f"{dataset.root}: its {plural(track)} are not the model's: {cause}")


def without(split: Split, dropped: Sequence[str]) -> Split:
    """Take videos out of a split, which is then no longer a benchmark's."""
    gone = [id for ids in split.lists.values() for id in ids if id in dropped]
    if not gone:
        return split
    lists = {part: [id for id in ids if id not in gone] for part, ids in split.lists.items()}
    return Split(lists, f"{split.name}, without {some(sorted(gone))}", False)


def drop_option(ids: Iterable[str]) -> str:
    """Return the option that leaves these videos out, quoted for a shell."""
    return "--set " + shlex.quote(f"data.drop={json.dumps(sorted(set(ids)), ensure_ascii=False)}")


@dataclass
class Corpus:
    """Recordings are opened on first use, since opening may read a video file through.

    Attributes:
        training: The training and validation videos are read in every epoch, so they are packed.
    """

    config: Config
    dataset: Dataset
    split: Split
    training: bool = True
    _sources: dict[str, Frames] = field(default_factory=dict)
    _opened: dict[str, list[Recording]] = field(default_factory=dict)

    def under(self, config: Config) -> Corpus:
        """Return these videos under a stage's config, opened only once if it samples them alike."""
        own, other = self.config.data.label_fps, config.data.label_fps
        if other != own:
            raise InputError(
                f"data.label_fps is {own}, but a teacher or a member of the ensemble has {other}. "
                "Models that work together must predict at the same rate"
            )
        if Sampling.of(config.data) == Sampling.of(self.config.data):
            return replace(self, config=config)
        return replace(self, config=config, _sources={}, _opened={})

    def for_model(self, card: object) -> Corpus:
        """Return these videos with the size, rate and length of clip in a trained model's card."""
        data = self.config.data.model_copy(update={key: getattr(card, key) for key in CLIP_KEYS})
        return self.under(self.config.model_copy(update={"data": data}))

    def videos(self, part: str) -> list[Video]:
        return self.dataset.require_videos(self.split.lists[part])

    def notices(self, part: str) -> list[str]:
        """Return the notices on a part's labels, and on its recordings once they are checked."""
        return notices_on(self.dataset, self.split.lists[part], task_named(self.config.task).track)

    def quality(self, part: str) -> int | None:
        return self.config.cache.quality if self._is_packed(part) else None

    def _is_packed(self, part: str) -> bool:
        return self.training and part in ("train", "val")

    def recordings(self, part: str) -> list[Recording]:
        if part not in self._opened:
            # The videos that are read in every epoch share one budget for their stores.
            packed = self._is_packed(part)
            lists = {key: self.split.lists[key] for key in (["train", "val"] if packed else [part])}
            ids = [id for listed in lists.values() for id in listed]
            opened = open_recordings(
                self.dataset, ids, self.config, training=packed, opened=self._sources
            )
            for key, listed in lists.items():
                self._opened[key] = [r for r in opened if r.video.id in listed]
        return self._opened[part]

    def open_all(self) -> None:
        """Open every part, and pack what training reads."""
        for part in reversed(self.split.lists):
            self.recordings(part)

    def refuse_copies(self) -> None:
        if found := copy_leaks(self.dataset, self.split.lists):
            raise InputError("\n".join(found[:8]))

    def check_recordings(self, parts: Sequence[str] = (), decode: Sequence[str] = ()) -> None:
        """Raise the error of every video that is cut off, unreadable or lacks a labelled frame.

        Args:
            decode: The parts of which every sample is read, to find damage in the middle.
        """
        sampling, parts = Sampling.of(self.config.data), parts or list(self.split.lists)
        for part in parts:
            bad = {problem.video for problem in self._errors(parts)}
            videos = self.dataset.require_videos(
                id for id in self.split.lists[part] if id not in bad
            )
            self._sources |= check_recordings(
                self.dataset, videos, sampling, self.quality(part), part in decode
            )
        if errors := self._errors(parts):
            ids = sorted({str(problem.video) for problem in errors})
            cure = f"Mend {some(ids)}, or go on without: {drop_option(self.config.data.drop + ids)}"
            raise InputError("\n".join([*(problem.message for problem in distinct(errors)), cure]))
        announce(self.dataset, videos=[id for part in parts for id in self.split.lists[part]])

    def _errors(self, parts: Sequence[str]) -> list[Problem]:
        listed = {id for part in parts for id in self.split.lists[part]}
        return [p for p in self.dataset.problems if p.is_error and p.video in listed]

    def unreadable(self, files: Iterable[Path]) -> list[str]:
        """Return the videos that failed to open, and those that any of these files belongs to."""
        named = {str(problem.video) for problem in self._errors(list(self.split.lists))}
        # A frame belongs to its folder.
        failed = {place.resolve() for file in files for place in (file, file.parent)}
        for video in self.dataset.videos.values():
            paths = [p for source in (video.file, video.folder) if source for p in parts_of(source)]
            if any(path.resolve() in failed for path in paths):
                named.add(video.id)
        return sorted(named)


def open_corpus(config: Config, classes: Classes | None = None) -> Corpus:
    """Read labels and make the split. With `classes`, the dataset must have those."""
    task, tracks = task_named(config.task), Tracks.of(config).names
    dataset = open_dataset(with_root(config.data), classes, tracks)
    dataset.raise_errors()
    for track in tracks:
        dataset.require_track(track)
    if classes:
        require_classes(dataset, classes, task.track)
    require_background(config.data.background, dataset.classes)
    split = make_split(dataset.labelled_for(task.track), config.data)
    is_fixed = split.official or config.data.split_file or config.data.split == "chronological"
    if config.data.train is None and not is_fixed:
        split = with_more_training(dataset, split, _labelled_for(dataset, tracks[1:]))
    if found := leaks(dataset, split.lists):
        raise InputError("\n".join(found[:8]))
    dropped = dataset_ids(dataset, config.data.drop)
    known = {*dataset.ids, *(id for ids in split.lists.values() for id in ids)}
    if unknown := [id for id in dropped if id not in known]:
        raise InputError(
            f"data.drop names {some(unknown)}, for which {dataset.root} has no labels. Check the "
            "spelling. If you deleted its labels, put them back, so that the other videos keep "
            "their places in the split"
        )
    split = without(split, dropped)
    listed = [id for ids in split.lists.values() for id in ids]
    if split.official and (absent := set(listed) - set(dataset.ids)):
        cause = (
            f"lacks {len(absent)} of the {len(listed)} videos of the official split "
            f"({split.name}), such as {min(absent)}. Add them, or list your own in data.train, "
            "data.val and data.test, or set data.split = 'random'"
        )
        raise MissingPrerequisites(missing_dataset(dataset.root, dataset.format, cause))
    dataset.require_videos(listed)
    train = dataset.require_videos(split.lists["train"])
    if train and not any(len(task.labelled(video).numbers) for video in train):
        raise InputError(f"{dataset.root}: none of the training videos has labels for {task.name}")
    for video in dataset.require_videos(split.lists["test"] or split.lists["val"]):
        if not len(task.labelled(video).numbers):
            raise InputError(
                f"{video.label_file}: has no label to score {video.id} against. Label it, or go "
                f"on without: {drop_option([*dropped, video.id])}"
            )
    if not config.data.held_out:
        _notice_unused(dataset, tracks, split, dropped)
    return Corpus(config, dataset, split)


def _labelled_for(dataset: Dataset, tracks: Sequence[str]) -> list[str]:
    return sorted({id for track in tracks for id in dataset.labelled_for(track).ids})


def _notice_unused(
    dataset: Dataset, tracks: Sequence[str], split: Split, dropped: Sequence[str]
) -> None:
    """Name the videos that were labelled after the lists were written, or for no such track."""
    listed = {*dropped, *(id for ids in split.lists.values() for id in ids)}
    labelled = _labelled_for(dataset, tracks)
    # Part of a benchmark is often left out on purpose.
    if not dataset.splits and (unused := [id for id in labelled if id not in listed]):
        log.warning(
            "These videos are labelled but not used, because they are not in data.train, data.val "
            "or data.test: %s. To train on a video, add it to data.train",
            some(unused),
        )
    if unlabelled := [id for id in dataset.ids if id not in labelled and id not in dropped]:
        log.warning(
            "%s: have no %s, so they are neither trained on nor scored",
            some(unlabelled),
            " or ".join(map(plural, tracks)),
        )
