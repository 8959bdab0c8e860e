"""The checks behind `spirit data check`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spirit.config.schema import Data
from spirit.data.checks.rates import check_rate
from spirit.data.labels.tracks import Track
from spirit.data.recordings import attach_sources, recorder_notices, without_dropped
from spirit.data.records import Dataset, Integers, Video, plural
from spirit.data.sampling import Recording, Sampling, join, open_source, read_ends, source_of
from spirit.data.sources.copies import copies
from spirit.data.splits import Split, copy_leaks, leaks
from spirit.errors import counted, some
from spirit.loader import Frames, LoaderError, open_frames
from spirit.progress import progress

SAMPLING = Sampling(fps=1, size=(144, 256))
CHUNK = 64
MAX_LISTED = 10
# Borders are worth a notice if the picture takes less of the frame than this.
PICTURE_SHARE = 0.85


def videos_that_fit_classes(dataset: Dataset) -> list[Video]:
    """Return the videos whose labels fit the dataset's class lists."""

    def fits(name: str, track: Track) -> bool:
        count = len(dataset.classes.names(name))
        return track.width in (None, count) and track.ids.max(initial=-1) < count

    videos = dataset.videos.values()
    return [video for video in videos if all(fits(*track) for track in video.tracks.items())]


def counts(dataset: Dataset, videos: Sequence[Video], track: str) -> Integers:
    """Count the samples that show each class of a track."""
    classes = len(dataset.classes.names(track))
    return sum(
        (video.flags(track, classes).sum(axis=0) for video in videos), np.zeros(classes, int)
    )


def by_centre(videos: Sequence[Video]) -> dict[str, list[Video]]:
    centres = defaultdict(list)
    for video in videos:
        if centre := video.facts.get("centre") or video.facts.get("room"):
            centres[centre].append(video)
    return dict(sorted(centres.items()))


def check_frames(
    dataset: Dataset, data: Data, decode: bool, learnt: str | None = None
) -> list[Recording]:
    """Add the recordings' problems to the dataset, and return those that could be joined."""
    for path in attach_sources(dataset, data):
        dataset.warn(f"{path}: has no labels, so it is not used")
    sampling = replace(SAMPLING, fps=data.label_fps, crop=Sampling.of(data).crop)
    for track in [learnt] if learnt else dataset.classes.tracks:
        check_rate(dataset, track, data.label_fps, "label_fps" in data.model_fields_set)
    if dataset.features:
        return []
    recordings = []
    wanted = without_dropped(dataset, data).videos.values()
    present = [video for video in wanted if video.file or video.folder]
    with progress("Checking", len(present)) as advance:
        for video in present:
            with dataset.collecting(video.id):
                source = open_source(video, sampling)
                if decode:
                    _decode_all(dataset, video, source)
                else:
                    read_ends(source)
                recording, notices = join(video, source, sampling.fps)
                recordings.append(recording)
                notices = notices or _frames_past_labels(video)
                notices += [f"{source.path}: {cause}" for cause in recorder_notices(source)]
                for notice in [*notices, *_border_notices(source)]:
                    dataset.warn(notice, video.id)
            advance(1)
    return recordings


def _border_notices(frames: Frames) -> Iterator[str]:
    if frames.crop:
        return
    try:
        height, width = open_frames(frames.paths, size=None).size
    except LoaderError:
        return  # A damaged first file has its error already.
    picture = open_frames(frames.paths, size=None, crop="auto").size
    if (share := picture[0] * picture[1] / (height * width)) < PICTURE_SHARE:
        yield (
            f"{frames.path}: has wide black borders, and its picture fills {share:.0%} of the "
            'frame; data.crop = "auto" cuts them off'
        )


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
    path, video = source_of(video, 1), video.at_rate(None)
    labels_every_frame = video.is_frame_by_frame and set(np.diff(video.numbers).tolist()) == {1}
    if not labels_every_frame or video.clock.rate <= 1 or not path.is_file():
        return []
    extra = len(open_frames(path, video.clock.rate)) - int(video.numbers[-1]) - 1
    how = "longer" if extra > 0 else "shorter"
    return [f"{path}: is {counted(abs(extra), 'frame')} {how} than its labels"] if extra else []


def check_coverage(dataset: Dataset, split: Split | None) -> None:
    """Report leakage between splits, and classes that a split or a centre lacks."""
    videos = {video.id: video for video in videos_that_fit_classes(dataset)}
    groups = {f"centre {name}": group for name, group in by_centre(list(videos.values())).items()}
    if split:
        for leak in leaks(dataset, split.lists) + copy_leaks(dataset, split.lists):
            dataset.error(leak)
        for part, ids in split.lists.items():
            if absent := [id for id in ids if id not in dataset.ids]:
                dataset.error(f"the {part} split lists {some(absent)}, which have no labels")
            if listed_videos := [videos[id] for id in ids if id in videos]:
                groups[f"the {part} split"] = listed_videos
    for track in dataset.classes.tracks:
        names = np.array(dataset.classes.names(track), object)
        anywhere = counts(dataset, list(videos.values()), track) > 0
        if unlabelled := [id for id, video in videos.items() if track not in video.tracks]:
            dataset.warn(
                f"nobody has looked for {plural(track)} in {some(unlabelled)}", track=track
            )
        for group, members in groups.items():
            if len(absent_names := names[anywhere & (counts(dataset, members, track) == 0)]):
                cause = (
                    f"{len(absent_names)} of the {plural(track)}: {some(map(repr, absent_names))}"
                )
                dataset.warn(f"{group} lacks {cause}", track=track)
    for first, second in copies(dataset.videos.values()):
        dataset.warn(f"{first} and {second} are the same recording, byte for byte")
