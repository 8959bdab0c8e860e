"""Whether `data.label_fps` is fine enough for a track's labels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spirit.data.features.checks import feature_rate
from spirit.data.records import Dataset, Video, plural
from spirit.errors import counted, some

RATES = (1, 2, 5, 10, 15, 25, 30)
# A rate will do if no more than this share of the labels falls between its samples.
MAX_LOST = 0.05


def suitable_rate(dataset: Dataset, track: str) -> int:
    """Return the lowest rate that samples nearly every label, or else the highest."""
    videos = list(dataset.labelled_for(track).videos.values())
    highest = min((_highest_rate(video) for video in videos), default=1)
    if dataset.features:
        highest = min(highest, max(math.floor(feature_rate(dataset)), 1))
    rates = [rate for rate in RATES if rate < highest] + [min(highest, RATES[-1])]
    return next((rate for rate in rates if _lost_share(videos, track, rate) <= MAX_LOST), rates[-1])


def check_rate(dataset: Dataset, track: str, fps: int, is_chosen: bool) -> None:
    """Add a problem if labels are lost at `fps`. It is an error, unless the user chose that."""
    videos = list(dataset.labelled_for(track).videos.values())
    if coarse := [video for video in videos if _highest_rate(video) < fps]:
        numbering, highest = coarse[0].numbering, _highest_rate(coarse[0])
        rate = float(numbering.rate) if numbering else highest
        dataset.error(
            f"{dataset.root}: data.label_fps is {fps}, but the frames of "
            f"{some(video.id for video in coarse)} are numbered at {rate:.5g} a second. Lower it "
            f"to {highest} or, if they count faster, give their rate in data.format_options.fps",
            track=track,
        )
        return
    counts = {video.id: int(video.tracks[track].unsampled(fps).sum()) for video in videos}
    lost = {id: count for id, count in counts.items() if count}
    better = suitable_rate(dataset, track) if lost else fps
    if lost:
        labels = counted(sum(lost.values()), "label")
        first = dataset.videos[next(iter(lost))].tracks[track]
        message = (
            f"{dataset.root}: at data.label_fps = {fps}, {labels} of the "
            f"{plural(track)} would fall between two samples and be lost, in {some(lost)}. The "
            "first is at "
            f"{first.starts[first.unsampled(fps)][0]:.10g} s"
        )
        if better > fps and not is_chosen:
            keep, accept = (f"--set data.label_fps={rate}" for rate in (better, fps))
            cure = f"Give {keep} to keep them, or {accept} to go on without them"
            dataset.error(f"{message}. {cure}", track=track)
        else:
            dataset.warn(f"{message}. A higher data.label_fps keeps them", track=track)
    elif not is_chosen and _blurred_share(videos, track, fps) > MAX_LOST:
        dataset.warn(
            f"{dataset.root}: its {plural(track)} are labelled more finely than the {fps} a second "
            "at which they are sampled. A higher data.label_fps uses that detail",
            track=track,
        )


def _highest_rate(video: Video) -> int:
    """Labels that name frames, and a folder's frames, cannot be sampled faster than they come."""
    is_bound = video.is_frame_by_frame or (video.folder and not video.file)
    return max(math.floor(video.numbering.rate), 1) if video.numbering and is_bound else 1000


def _lost_share(videos: Sequence[Video], track: str, fps: int) -> float:
    tracks = [video.tracks[track] for video in videos]
    labels = sum(int((own.labels.ids >= 0).sum()) for own in tracks)
    return sum(int(own.unsampled(fps).sum()) for own in tracks) / max(labels, 1)


def _blurred_share(videos: Sequence[Video], track: str, fps: int) -> float:
    """Return the share of samples in which a label that names frames starts late."""
    tracks = [video.tracks[track] for video in videos if video.is_frame_by_frame]
    late = sum(int((np.abs(t.starts * fps - np.rint(t.starts * fps)) > 0.05).sum()) for t in tracks)
    return late / max(sum(own.last_second for own in tracks) * fps, 1)
