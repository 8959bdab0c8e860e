"""Whether somebody looked at the whole of a video. Part of an operation is not a case."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.labels.stretches import length, shared
from spirit.data.labels.tracks import UNLABELLED, Track
from spirit.data.records import END_SLACK, Dataset, Video
from spirit.data.sources.joined import parts_of
from spirit.data.sources.layout import attach_recordings, is_video
from spirit.data.sources.timeline import total_stated_seconds
from spirit.errors import InputError, log
from spirit.evaluation.tasks import Task
from spirit.study.sources import Study, has_predictions

# A video is whole if it lacks no more than this share of its time, or this many seconds.
MISSING_SHARE, MISSING_SECONDS = 0.02, 1.5
# Recordings start before the first phase and end after the last, so the share of a recording that
# has phases is compared with the largest such share in the study. Below the first factor a video
# is partly labelled. Below the second it is, if it also starts or ends in an unusual phase.
FAR_LESS, LESS = 0.6, 0.9


def recording_seconds(study: Study) -> dict[str, float]:
    """Return how long each video lasts, if its recording is found."""
    files = {name_key(id): [*map(Path, origin.paths)] for id, origin in study.origins.items()}
    for part in study.parts:
        found = replace(part, videos=dict(part.videos), problems=[])
        attach_recordings(found)
        for id, video in found.videos.items():
            if video.file and not video.raw:
                files[name_key(id)] = list(parts_of(video.file))
    seconds = {}
    for id in study.dataset.videos:
        if total := total_stated_seconds(filter(is_video, files.get(name_key(id), []))):
            seconds[id] = total
    return seconds


def require_labels_within(dataset: Dataset, task: Task, recorded: Mapping[str, float]) -> None:
    """Refuse labels that go on after their recording has ended, since they would be counted."""
    for id, video in dataset.labelled_for(task.track).videos.items():
        track = video.tracks[task.track]
        last = track.labels.where(track.labels.ids != UNLABELLED).last_second
        if track.frames is None and last > recorded.get(id, math.inf) + END_SLACK:
            raise InputError(
                f"The {task.name} of {id} are labelled up to {last:g} s, but its recording lasts "
                f"{recorded[id]:.0f} s. Correct their times"
            )


def end_of(video: Video, recorded: Mapping[str, float]) -> float:
    """Return the end of a video's recording, or of its labels if they reach further."""
    return max([recorded.get(video.id, 0), *(own.last_second for own in video.tracks.values())])


def partly_seen(dataset: Dataset, task: Task, recorded: Mapping[str, float]) -> dict[str, str]:
    """Return the videos in which only a part is known of a track, each with the reason."""
    counts_predictions = has_predictions(dataset, task.track)
    reasons, phases = {}, {}
    for id, video in dataset.labelled_for(task.track).videos.items():
        end = end_of(video, recorded)
        track = video.tracks[task.track].until(end)
        # A benchmark labels the frames that it has, and a model looks at all of them.
        if track.frames is not None or (counts_predictions and track.by_model.any()):
            continue
        unchecked = length(track.made_by("model").stretches())
        if not _is_negligible(unchecked, end):
            reasons[id] = (
                f"{unchecked / end:.0%} of it has predicted {task.name} that nobody checked"
            )
        elif task.is_exclusive:
            if id in recorded and (track.ids != UNLABELLED).any():
                phases[id] = track.where(track.ids != UNLABELLED)
        elif (share := _share_examined(video, track, end)) < 1:
            reasons[id] = f"only {share:.0%} of it was looked at for {task.name}"
    return reasons | _with_phases_missing(phases, recorded, task)


def _is_negligible(seconds: float, whole: float) -> bool:
    return seconds <= max(MISSING_SECONDS, MISSING_SHARE * whole)


def _share_examined(video: Video, track: Track, end: float) -> float:
    """Return 1 if a person looked at the whole recording, or at all of its time that has phases."""
    examined = track.labels.stretches()
    wholes = [[(0.0, end)]]
    if "phase" in video.tracks:
        wholes.append(video.tracks["phase"].until(end).stretches())
    for whole in filter(None, wholes):
        missing = length(whole) - length(shared(whole, examined))
        # If the phases stop early too, they do not show where the operation ends.
        if _is_negligible(missing, length(whole)) and length(whole) >= FAR_LESS * end:
            return 1
    return length(examined) / end


def _with_phases_missing(
    tracks: Mapping[str, Track], recorded: Mapping[str, float], task: Task
) -> dict[str, str]:
    shares = {id: min(length(own.stretches()) / recorded[id], 1) for id, own in tracks.items()}
    most = max(shares.values(), default=0)
    if 0 < most <= FAR_LESS:
        log.warning(
            "No recording has %s for more than %.0f%% of its time. The results are of that part",
            *(task.name, 100 * most),
        )
    complete = [tracks[id] for id, share in shares.items() if share >= LESS * most]
    firsts, lasts = ({track.ids[place] for track in complete} for place in (0, -1))
    reasons = {}
    for id, share in shares.items():
        is_usual = tracks[id].ids[0] in firsts and tracks[id].ids[-1] in lasts
        if share <= FAR_LESS * most or not is_usual:
            reasons[id] = f"only {share:.0%} of its recording has {task.name}"
    return reasons
