"""Each rater's labels of each video, as they are before anything is combined."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

from spirit.config.options import parse_options
from spirit.config.schema import Data
from spirit.data.labels.classes import name_key
from spirit.data.labels.stretches import Stretch, united, without
from spirit.data.labels.tracks import Origin, Track
from spirit.data.readers import reader_options
from spirit.data.recordings import announce, dropped_ids
from spirit.data.records import Classes, Dataset
from spirit.data.sources.joined import Source, natural_key
from spirit.errors import InputError, some
from spirit.evaluation.tasks import Task
from spirit.importers import reviews
from spirit.importers.annotators import current, source_of
from spirit.importers.answers import Answers
from spirit.importers.class_lists import ClassLists
from spirit.importers.label_file import EXCLUSIVE
from spirit.importers.raters import Rater, differences, in_order, lasting, raters_of
from spirit.importers.table import Reader
from spirit.study.sources import chosen_task


@dataclass(frozen=True)
class RatedVideo:
    """A video that two or more people have labelled.

    Attributes:
        raters: By their names.
        settlements: What has been decided between them, from the earliest to the latest.
        end: The end of the recording or, without one, of the labels.
    """

    id: str
    raters: dict[str, Rater]
    settlements: Sequence[Track]
    recording: Source | None
    end: float

    @cached_property
    def disputes(self) -> dict[str, list[Stretch]]:
        """For each class's `name_key`, the time in which any two raters differ on it."""
        found: dict[str, list[Stretch]] = {}
        for first, second in combinations(self.raters.values(), 2):
            for key, stretches in differences(first, second, with_copies=True).items():
                found[key] = united([*found.get(key, []), *stretches])
        return found

    @cached_property
    def differing(self) -> list[Stretch]:
        return united(stretch for stretches in self.disputes.values() for stretch in stretches)

    def unsettled(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        return lasting(without(stretches, reviews.settled(self.settlements)))


@dataclass(frozen=True)
class Ratings:
    """One track of a dataset, in the videos that have several raters.

    Attributes:
        rated_once: The videos that only one person has labelled.
        files: The label files.
    """

    task: Task
    classes: Classes
    videos: list[RatedVideo]
    rated_once: list[str]
    files: list[Path]

    @cached_property
    def names(self) -> dict[str, str]:
        """The name of each class by its `name_key`, in the order of the ids."""
        return {name_key(name): name for name in self.task.class_names(self.classes)}

    @property
    def raters(self) -> list[str]:
        return sorted({name for video in self.videos for name in video.raters}, key=natural_key)


def read_ratings(data: Data, task_name: str | None) -> Ratings:
    """Read every rater's labels, or say that there are not two to compare."""
    assert data.root
    if not data.root.exists():
        raise InputError(f"{data.root}: no such file or folder")
    if data.format != "table":
        raise InputError(f"The {data.format} format has one rater, so there is nobody to compare")
    reader = Reader(parse_options(Answers, reader_options(data), "data.format_options"))
    dataset = Dataset(data.root, "table")
    versions = current(reader.versions(dataset))
    dropped = dropped_ids(data.drop, [*reader.videos.ids, *(id for id, _ in versions)], data.root)
    dataset = dataset.without(dropped)
    versions = {place: tracks for place, tracks in versions.items() if place[0] not in dropped}
    # Each version counts towards the class lists as if it were a video of its own.
    lists = ClassLists(
        dataset,
        {
            (f"{id} ({source_of(track.origin, dataset.root)})", name): track
            for (id, name), tracks in versions.items()
            for track in tracks
        },
        reader.listed_classes(dataset),
        with_predictions=False,
    )
    lists.report_unlisted()
    dataset.classes = lists.classes
    twice = {name for (_, name), tracks in versions.items() if len(tracks) > 1}
    compared = Classes(
        lists.classes.ontology if "triplet" in twice else None,
        **{name: names for name, names in lists.classes.lists.items() if name in twice},
    )
    task = chosen_task(
        replace(dataset, classes=compared) if compared.tracks else dataset, task_name
    )

    videos, once = [], []
    spelling: dict[str, str] = {}
    for id, name in sorted(versions, key=lambda place: natural_key(place[0])):
        if name != task.track:
            continue
        tracks = versions[id, name]
        last = max(track.last_second for track in tracks)
        end = max(last, reader.videos.rough_seconds(id) or 0)
        own = [t.until(end) for t in tracks if t.labels and not reviews.is_settlement(t)]
        raters = raters_of(dataset, id, own, name in EXCLUSIVE)
        names = [spelling.setdefault(name_key(n), n) for n in _names(raters, id, dataset.root)]
        if len(raters) < 2:
            once.append(id)
            continue
        settlements = in_order(list(filter(reviews.is_settlement, tracks)))
        by_name = dict(sorted(zip(names, raters, strict=True), key=lambda r: natural_key(r[0])))
        videos.append(RatedVideo(id, by_name, settlements, reader.videos.file(id), end))
    dataset = dataset.for_tracks([task.track])
    announce(dataset)
    dataset.require_videos(dataset.ids)
    dataset.require_track(task.track)
    if not videos:
        raise InputError(
            f"{data.root}: no video has {task.name} from two raters; {some(once)} have one each. "
            "Put the second rater's file into this folder too. Raters are told apart by the name "
            "that they typed in the page, by a column `annotator`, or by their files"
        )
    files = {track.origin.path for tracks in versions.values() for track in tracks}
    return Ratings(task, dataset.classes, videos, once, sorted(files))


def _names(raters: Sequence[Rater], video: str, root: Path) -> list[str]:
    """Name each rater of a video. One without a name goes by the file."""
    origins = [rater.tracks[-1].origin for rater in raters]
    names = [origin.annotator or _name_in_path(origin, video, root) for origin in origins]
    if len(set(map(name_key, names))) < len(names):
        return [origin.annotator or source_of(origin, root) for origin in origins]
    return names


def _name_in_path(origin: Origin, video: str, root: Path) -> str:
    """Make `anna` of both `anna/case1.csv` and `case1_anna.csv`."""
    path = origin.path.relative_to(root).with_suffix("").as_posix()
    without_video = re.sub(rf"(?<![^\W_]){re.escape(video)}(?![^\W_])", "", path, flags=re.I)
    name = ", ".join(filter(None, [without_video.strip("-_./ "), origin.sheet]))
    return name or "unnamed"
