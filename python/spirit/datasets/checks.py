"""The checks behind `spirit data check`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from spirit.datasets.layout import attach_recordings
from spirit.datasets.records import Dataset, Video
from spirit.datasets.sampling import Recording, Sampling, join, open_source, read_ends, source_of
from spirit.datasets.splits import Split, leaks
from spirit.errors import counted, some
from spirit.loader import Frames, LoaderError, open_frames
from spirit.progress import progress
from spirit.tasks import tasks_of

SAMPLING = Sampling(fps=1, size=(144, 256))
CHUNK = 64
MAX_LISTED = 10


def agreeing(dataset: Dataset) -> list[Video]:
    """Return the videos whose labels fit the dataset's class lists."""
    ontology, phases = dataset.classes.ontology, dataset.classes.phases
    triplets = ontology.triplets if ontology else ()
    return [
        video
        for video in dataset.videos.values()
        if (video.triplets is None or video.triplets.shape[1] == len(triplets))
        and (video.phases is None or video.phases.max(initial=-1) < len(phases))
    ]


def by_centre(videos: Sequence[Video]) -> dict[str, list[Video]]:
    centres = defaultdict(list)
    for video in videos:
        if centre := video.facts.get("centre") or video.facts.get("room"):
            centres[centre].append(video)
    return dict(sorted(centres.items()))


def check_frames(dataset: Dataset, decode: bool) -> list[Recording]:
    """Add the recordings' problems to the dataset, and return those that could be joined."""
    for path in attach_recordings(dataset):
        dataset.warn(f"{path}: has no labels, so it is not used")
    recordings = []
    present = [video for video in dataset.videos.values() if video.file or video.folder]
    with progress("Checking", len(present)) as advance:
        for video in present:
            with dataset.collecting(video.id):
                source = open_source(video, SAMPLING)
                if decode:
                    _decode_all(dataset, video, source)
                else:
                    read_ends(source)
                recording, notices = join(video, source, SAMPLING.fps)
                recordings.append(recording)
                for notice in notices or _frames_past_labels(video):
                    dataset.warn(notice, video.id)
            advance(1)
    return recordings


def _decode_all(dataset: Dataset, video: Video, frames: Frames) -> None:
    failures = []
    for start in range(0, len(frames), CHUNK):
        chunk = range(start, min(start + CHUNK, len(frames)))
        try:
            frames.read(chunk)
        except LoaderError:
            for position in chunk:
                try:
                    frames.read([position])
                except LoaderError as error:
                    failures.append((frames.numbers[position], str(error)))
    for _, message in failures[:MAX_LISTED]:
        dataset.error(message, video.id)
    if rest := [number for number, _ in failures[MAX_LISTED:]]:
        dataset.error(f"{frames.path}: frames {some(rest, 20)} cannot be decoded either", video.id)


def _frames_past_labels(video: Video) -> list[str]:
    """Compare lengths to the frame, where every source frame is labelled."""
    path = source_of(video, 1)
    dense = len(video.numbers) > 1 and np.diff(video.numbers).max() == 1
    if not (dense and video.clock.rate > 1 and path.is_file()):
        return []
    extra = len(open_frames(path, video.clock.rate)) - int(video.numbers[-1]) - 1
    how = "longer" if extra > 0 else "shorter"
    return [f"{path}: is {counted(abs(extra), 'frame')} {how} than its labels"] if extra else []


def check_coverage(dataset: Dataset, split: Split | None) -> None:
    """Report leakage between splits, and classes that a split or a centre lacks."""
    videos = {video.id: video for video in agreeing(dataset)}
    groups = {f"centre {name}": group for name, group in by_centre(list(videos.values())).items()}
    if split:
        for leak in leaks(dataset, split.lists):
            dataset.error(leak)
        for part, ids in split.lists.items():
            if absent := [id for id in ids if id not in dataset.ids]:
                dataset.error(f"the {part} split lists {some(absent)}, which have no labels")
            if listed_videos := [videos[id] for id in ids if id in videos]:
                groups[f"the {part} split"] = listed_videos
    for task in tasks_of(dataset.classes):
        names = np.array(task.class_names(dataset.classes), object)
        anywhere = task.counts(list(videos.values()), dataset.classes) > 0
        for group, members in groups.items():
            if len(absent_names := names[anywhere & (task.counts(members, dataset.classes) == 0)]):
                listed = some(map(repr, absent_names))
                dataset.warn(f"{group} lacks {len(absent_names)} of the {task.name}: {listed}")
    # One file under two names leaks as surely as a video that is listed twice.
    files = Counter(v.file.resolve() for v in dataset.videos.values() if v.file)
    for path, count in files.items():
        if count > 1:
            dataset.error(f"{path}: is linked to as {count} different videos")
