"""The labels that a reviewed recording has already."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from spirit.config.schema import Data
from spirit.data.corpus import require_classes, with_root
from spirit.data.recordings import open_labels
from spirit.data.records import Classes, Video
from spirit.data.sources.joined import Source, parts_of
from spirit.data.sources.layout import attach_recordings
from spirit.data.splits import dataset_ids
from spirit.errors import InputError, first_line, log
from spirit.evaluation.predictions.scores import Scores, durations, label_lengths
from spirit.evaluation.tasks import Task
from spirit.loader import Frames
from spirit.storage.cache.notes import fingerprint
from spirit.study.review.stretches import row_of_each_sample


class KnownLabels:
    """A dataset's labels, looked up by a recording's name.

    Args:
        same_file_only: The user has not named these labels, so they are used only for the
            dataset's own recordings. Another hospital's case1.mp4 must not get them.
        is_needed: Refuse a dataset without this track.
    """

    def __init__(
        self, data: Data, task: Task, classes: Classes, same_file_only: bool, is_needed: bool = True
    ) -> None:
        self.task = task
        self.same_file_only = same_file_only
        self.dataset = open_labels(with_root(data), classes, [task.track])
        self.dataset.raise_errors()
        if is_needed or self.dataset.classes.names(task.track):
            require_classes(self.dataset, classes, task.track)
        if same_file_only:
            attach_recordings(self.dataset)

    def of(self, id: str, source: Source) -> Video | None:
        """Return a recording's labels, if it has any."""
        (id,) = dataset_ids(self.dataset, [id])
        if id not in self.dataset.ids:
            if not self.same_file_only:
                log.warning("%s: has no labels for %s", self.dataset.root, id)
            return None
        try:
            (video,) = self.dataset.require_videos([id])
        except InputError as error:
            if not self.same_file_only:
                raise
            log.warning("The labels of %s are not shown. %s", id, first_line(error))
            return None
        if self.same_file_only and not _is_recording_of(video, source):
            log.warning(
                "%s: is not the %s that the run's dataset has, so those labels are not shown. If "
                "they do apply, name them with --data and --format",
                *(source, id),
            )
            return None
        return video

    def flags(self, video: Video, frames: Frames, scores: Scores) -> NDArray[np.bool_] | None:
        """Return [samples, C] for the time that `scores` cover, if any of it is labelled."""
        fps = scores.label_fps
        total = int(scores.samples[-1] + durations(scores.samples, fps)[-1])
        video = self.task.labelled(video.at_rate(fps).ending_at((total - 1) / fps))
        samples, lengths, _ = label_lengths(video)
        if not frames.video and video.is_frame_by_frame:
            # In a folder, a label belongs to the file with its number.
            video = video.rows(np.isin(video.numbers, scores.numbers))
            samples = scores.samples[np.searchsorted(scores.numbers, video.numbers)]
            lengths = durations(samples, fps)
        elif video.raw:
            rate, raw_frames = video.raw
            samples = np.rint(raw_frames * fps / float(rate)).astype(np.int64)
            lengths = durations(samples, fps)
        if not len(samples):
            return None
        rows = row_of_each_sample(samples, lengths, total)
        flags = self.task.flags(video, self.dataset.classes, self.task.level)
        return flags[rows] & (rows[:, None] >= 0)


def _is_recording_of(video: Video, source: Source) -> bool:
    def contents(recording: Source) -> list[str]:
        return [fingerprint(part) for part in parts_of(recording)]

    return any(contents(known) == contents(source) for known in (video.file, video.folder) if known)
