"""The cases of a study: which count, which are excluded and why, and how they are grouped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spirit.data.labels.classes import name_key
from spirit.data.labels.dates import read_dates
from spirit.data.labels.stretches import length, united
from spirit.data.labels.tracks import UNLABELLED, Track
from spirit.data.recordings import announce
from spirit.data.records import Classes, Dataset, Video
from spirit.data.sources.joined import natural_key
from spirit.errors import InputError, log, some
from spirit.evaluation.predictions.scores import label_lengths, spans
from spirit.evaluation.tasks import Task
from spirit.importers.facts import FACTS
from spirit.storage.outputs import written_by
from spirit.study.doubts import DOUBTS, read_doubts
from spirit.study.sources import Study, has_predictions
from spirit.study.summary.coverage import (
    end_of,
    partly_seen,
    recording_seconds,
    require_labels_within,
)
from spirit.study.summary.facts import Facts

ALL = "all cases"
UNKNOWN = "unknown"
# Dates are grouped by month, unless they span more months than this.
MAX_MONTHS = 18


@dataclass(frozen=True)
class Case:
    """One operation.

    Attributes:
        tracks: Those that are summarised. Each video follows on from the one before it.
        facts: Only those that were asked for.
        unexamined: The `name_key` of each class that nobody looked for in it.
        doubt: Why a person should check its predictions, if there is a reason.
        partial: Why it is not a whole case, if it counts all the same.
    """

    name: str
    videos: Sequence[str]
    tracks: Mapping[str, Track]
    facts: Mapping[str, str]
    unexamined: frozenset[str]
    doubt: str
    partial: str

    @property
    def predicted(self) -> float:
        """The seconds that rest on a model's predictions, which nobody has checked."""
        own = (track.made_by("model").stretches() for track in self.tracks.values())
        return length(united(stretch for stretches in own for stretch in stretches))

    @property
    def source(self) -> str:
        by_model = np.concatenate([track.by_model for track in self.tracks.values()])
        if not by_model.any():
            return "labels"
        return "model" if by_model.all() else "partly model"


@dataclass(frozen=True)
class Exclusion:
    """A case that does not count. `kind` completes "because it was", and `reason` says more."""

    case: str
    kind: str
    reason: str


DROPPED, UNLABELLED_CASE, PARTIAL = "set aside", "not labelled", "only partly looked at"


def cases_of(
    study: Study,
    tasks: Sequence[Task],
    facts: Facts,
    columns: Sequence[str],
    by: str | None,
    allow_partial: bool,
) -> tuple[list[Case], list[Exclusion]]:
    """Join each case's videos. A case counts if all of them have all of these tasks' labels.

    Args:
        columns: The facts to keep.
        by: The fact that is compared, on which a case's videos must agree.
        allow_partial: Count a case that was only partly looked at.
    """
    dataset = study.dataset.for_tracks([task.track for task in tasks])
    announce(dataset)
    dataset.require_videos(dataset.ids)
    for task in tasks:
        task.require(dataset)
    recorded, doubts = recording_seconds(study), _doubts(study)
    for task in tasks:
        require_labels_within(dataset, task, recorded)
    partial = [partly_seen(dataset, task, recorded) for task in tasks]
    cases, exclusions = [], []
    for name, listed in _videos_by_case(study, facts):
        lacking = {id: reason for id in listed if (reason := _what_lacks(id, study, tasks))}
        ids = [id for id in listed if id not in lacking]
        dropped = {id: "it is listed in data.drop" for id in listed if id in study.dropped}
        in_part = _reasons(listed, lacking, *partial)
        if dropped:
            exclusions.append(Exclusion(name, DROPPED, _reasons(listed, dropped)))
        elif not ids:
            exclusions.append(Exclusion(name, UNLABELLED_CASE, _reasons(listed, lacking)))
        elif in_part and not allow_partial:
            exclusions.append(Exclusion(name, PARTIAL, in_part))
        else:
            tracks = {task.track: _joined(dataset, ids, task, recorded) for task in tasks}
            ratings = (dataset.ratings.get((id, tasks[0].track)) for id in ids)
            case = Case(
                name=name,
                videos=ids,
                tracks=tracks,
                facts=_facts_of(name, ids, facts, columns, by),
                unexamined=frozenset(key for own in ratings if own for key in own.unexamined),
                doubt=_remaining_doubt(_reasons(ids, doubts), tracks),
                partial=in_part,
            )
            cases.append(case)
    _report(exclusions, study, tasks)
    if not cases:
        raise InputError(f"{dataset.root}: has no whole case to summarise")
    return cases, exclusions


def _videos_by_case(study: Study, facts: Facts) -> list[tuple[str, list[str]]]:
    by_case = defaultdict(list)
    every_video = [*study.origins, *facts.by_video, *study.dropped, *study.dataset.videos]
    for id in sorted({name_key(id): id for id in every_video}.values(), key=natural_key):
        case = facts.by_video.get(id, {}).get("case")
        by_case[(name_key(case), "") if case else ("", id)].append(id)
    named = []
    for (case, _), ids in by_case.items():
        has_name = case and facts.may_name_cases
        named.append((facts.by_video[ids[0]]["case"] if has_name else " + ".join(ids), ids))
    return sorted(named, key=lambda pair: natural_key(pair[0]))


def _reasons(ids: Sequence[str], *by_video: Mapping[str, str]) -> str:
    """Join what is said of a case's videos, and name them if there are several."""
    said = [(id, reasons[id]) for reasons in by_video for id in ids if reasons.get(id)]
    return "; ".join(f"{id}: {reason}" if len(ids) > 1 else reason for id, reason in said)


def _what_lacks(id: str, study: Study, tasks: Sequence[Task]) -> str:
    video = study.dataset.videos.get(id)
    absent = [task for task in tasks if not video or not video.tracks.get(task.track)]
    if not absent:
        return ""
    names, predicted = " or ".join(task.name for task in absent), study.parts[0].classes.tracks
    if id in study.origins and any(task.track in predicted for task in absent):
        return f"neither a person nor the model has found {names} in it"
    if study.is_corrected and not video and name_key(id) in map(name_key, study.parts[-1].ids):
        return "it has corrections, but is not among the videos that they correct"
    return f"what was summarised has no {names} for it"


def _report(exclusions: Sequence[Exclusion], study: Study, tasks: Sequence[Task]) -> None:
    cure = "Finish labelling them, or add --allow-partial to count the time that was looked at"
    videos = study.dataset.videos.values()
    tracks = (video.tracks.get(task.track) for video in videos for task in tasks)
    if not study.is_corrected and any(track and track.by_model.any() for track in tracks):
        cure += ". To count unchecked predictions too, summarise the predictions with --corrections"
    for kind in (UNLABELLED_CASE, PARTIAL):
        if named := [f"{own.case} ({own.reason})" for own in exclusions if own.kind == kind]:
            message = f"These cases were {kind}, and are left out: {some(named)}"
            log.warning("%s", f"{message}. {cure}" if kind == PARTIAL else message)


def _doubts(study: Study) -> dict[str, str]:
    files = (part.root / DOUBTS for part in study.parts)
    tables = (read_doubts(file) for file in files if written_by(file) == "predict")
    return {id: reasons for table in tables for id, (_, reasons) in table.items()}


def _remaining_doubt(reasons: str, tracks: Mapping[str, Track]) -> str:
    """The reasons are about the model's own predictions, which a person may since have mended."""
    if not reasons or not any(track.by_model.any() for track in tracks.values()):
        return ""
    is_corrected = any(
        track.by_model.any() and not track.by_model.all() for track in tracks.values()
    )
    return f"before any corrections: {reasons}" if is_corrected else reasons


def _joined(
    dataset: Dataset, ids: Sequence[str], task: Task, recorded: Mapping[str, float]
) -> Track:
    """Put one track of a case's videos end to end."""
    counts_predictions = has_predictions(dataset, task.track)
    intervals, offset = [], 0.0
    for video in dataset.require_videos(ids):
        end = end_of(video, recorded)
        track = _in_seconds(video, task, dataset.classes).until(end)
        track = track if counts_predictions else track.labels
        intervals += [
            own._replace(start=own.start + offset, end=own.end + offset)
            for own in track.intervals
            if own.id != UNLABELLED or not task.is_exclusive
        ]
        offset += end
    return Track.of(intervals)


def _in_seconds(video: Video, task: Task, classes: Classes) -> Track:
    """Where only some frames are labelled, let each last until the next."""
    track = video.tracks[task.track]
    if track.frames is None:
        return track
    video = task.labelled(video)
    starts, lengths, fps = label_lengths(video)
    ends = starts + lengths
    columns = dict(enumerate(task.flags(video, classes, task.level).T))
    columns[UNLABELLED] = np.ones(len(starts), bool)
    return Track.of(
        (starts[first] / fps, ends[stop - 1] / fps, id)
        for id, column in columns.items()
        for first, stop in spans(starts, ends, column)
    )


def _facts_of(
    name: str, ids: Sequence[str], facts: Facts, columns: Sequence[str], by: str | None
) -> dict[str, str]:
    """Return the columns that were asked for. A case's videos must agree on `FACTS` and `by`."""
    values: dict[str, dict[str, str]] = defaultdict(dict)
    for id in ids:
        for fact, value in facts.by_video.get(id, {}).items():
            values[fact].setdefault(name_key(value), value)
    for fact in filter(None, [*FACTS, by]):
        if len(values[fact]) > 1:
            raise InputError(
                f"The videos of case {name} differ in their {fact}: {some(values[fact].values())}. "
                "If those are two operations, give each its own value in a column `case` of the "
                f"table of videos; if they are one, give them the same {fact}"
            )
    return {fact: "; ".join(values[fact].values()) for fact in columns if values[fact]}


def grouped(cases: Sequence[Case], by: str | None) -> dict[str, list[Case]]:
    """Group the cases by a fact, in its order, and with those that lack it last."""
    if not by:
        return {ALL: list(cases)}
    values = {k: case.facts[by] for k, case in enumerate(cases) if by in case.facts}
    if not values:
        raise InputError(f"--by {by}: none of the cases that count has a {by}")
    if by == "date":
        values = _periods(cases, values)
    spelling: dict[str, str] = {}
    groups = defaultdict(list)
    for k in sorted(values, key=lambda k: natural_key(values[k])):
        groups[spelling.setdefault(name_key(values[k]), values[k])].append(cases[k])
    if lacking := [case for case in cases if by not in case.facts]:
        names = some(case.name for case in lacking)
        log.warning("No %s is known for %s, which are grouped as %s", by, names, UNKNOWN)
        groups[UNKNOWN] = lacking
    return dict(groups)


def _periods(cases: Sequence[Case], written: Mapping[int, str]) -> dict[int, str]:
    """Turn dates into months or years."""
    dates = read_dates({cases[k].name: text for k, text in written.items()})
    months = [12 * date.year + date.month for date in dates.values()]
    form = "%Y-%m" if max(months) - min(months) < MAX_MONTHS else "%Y"
    return {k: dates[cases[k].name].strftime(form) for k in written}
