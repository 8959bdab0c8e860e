"""What every reader gives: a dataset, with its classes, its videos and their tracks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from spirit.data.checks.problems import Problem, distinct
from spirit.data.labels.clock import Clock, Integers, Seconds, seconds_of
from spirit.data.labels.stretches import Stretch
from spirit.data.labels.tracks import SLACK, UNLABELLED, Flags, Track
from spirit.errors import InputError, some, suggestion
from spirit.loader import LoaderError, Ontology

if TYPE_CHECKING:
    from spirit.data.features.files import FeatureForm
    from spirit.data.sources.joined import Source

MAX_CLASSES = 2000
MAX_SECONDS = 100 * 3600
# By how many seconds rounding and containers may make two ends of one recording differ.
END_SLACK = 2.5
MAX_NUMBER = 2**40
MAX_CELLS = 1 << 29
# What a list of a track's classes or labels is called. A user's own track goes by its name.
PLURALS = {"triplet": "triplets", "phase": "phases", "step": "steps", "event": "events"}
_TRACKS = {plural: track for track, plural in PLURALS.items()}


def plural(track: str) -> str:
    return PLURALS.get(track, track)


@dataclass(frozen=True, init=False)
class Classes:
    """What a dataset is labelled with, or a model predicts: `Classes(phases=(...), events=(...))`.

    Attributes:
        ontology: The triplets and their parts.
        lists: The class names of each other track.
    """

    ontology: Ontology | None
    lists: Mapping[str, tuple[str, ...]] = field(hash=False)

    def __init__(self, ontology: Ontology | None = None, **lists: Sequence[str]) -> None:
        by_track = {_TRACKS.get(key, key): tuple(names) for key, names in lists.items() if names}
        # The dataclass is frozen.
        object.__setattr__(self, "ontology", ontology)
        object.__setattr__(self, "lists", by_track)

    @property
    def phases(self) -> tuple[str, ...]:
        return self.names("phase")

    @property
    def tracks(self) -> list[str]:
        return ["triplet", *self.lists] if self.ontology else list(self.lists)

    def names(self, track: str) -> tuple[str, ...]:
        if track == "triplet" and self.ontology:
            return tuple(self.ontology.names("ivt"))
        return self.lists.get(track, ())

    def only(self, track: str) -> Classes:
        if track == "triplet":
            return Classes(self.ontology)
        return Classes(None, **{track: self.names(track)})


@dataclass(frozen=True, init=False)
class Video:
    """One recording's tracks, where its frames are, and which of them are in use.

    Give it `tracks`, or else `numbers` with a row of labels for each: `phases` as class ids, and
    `triplets`, `events` or a track of your own as ids or flags. -1 is unlabelled.

    Attributes:
        numbering: How the dataset numbers frames, which is given as `clock`. Without one, the
            numbers count the samples of labels.
        raw: Where numbers are not times: the rate of the uncut video, and each one's frame in it.
        facts: What is known of it, such as its case, centre and surgeon.
        label_fps: Labels are sampled this often a second. None takes every labelled frame.
        chosen: The frames in use, if they are not all that are labelled. See `rows`.
    """

    id: str
    label_file: Path
    tracks: Mapping[str, Track]
    numbering: Clock | None
    raw: tuple[Fraction, Integers] | None
    facts: dict[str, str]
    file: Source | None
    folder: Path | None
    label_fps: int | None
    chosen: Integers | None

    def __init__(
        self,
        id: str,
        label_file: Path,
        numbers: ArrayLike | None = None,
        triplets: ArrayLike | None = None,
        phases: ArrayLike | None = None,
        *,
        clock: Clock | None = None,
        **others: Any,
    ) -> None:
        defaults = {"tracks": {}, "facts": {}, "label_fps": 1}
        own = {name: others.pop(name, defaults.get(name)) for name in self.__dataclass_fields__}
        own |= {"id": id, "label_file": label_file, "numbering": clock or own["numbering"]}
        for name, value in own.items():
            object.__setattr__(self, name, value)  # The dataclass is frozen.
        if numbers is not None:
            clock = self.numbering or Clock()
            rows = {"triplets": triplets, "phases": phases} | others
            tracks = {
                _TRACKS.get(name, name): self._track(numbers, values, name, clock)
                for name, values in rows.items()
                if values is not None
            }
            object.__setattr__(self, "tracks", {**self.tracks, **tracks})
            object.__setattr__(self, "numbering", clock)
        elif others:
            raise TypeError(f"Video has no {some(others)}")

    def _track(self, numbers: ArrayLike, values: ArrayLike, name: str, clock: Clock) -> Track:
        """Refuse the rows that would train on the wrong frames."""
        frames, rows = np.asarray(numbers), np.asarray(values)
        if frames.ndim != 1 or (frames.size and frames.dtype.kind not in "iu"):
            raise self.fault("numbers must be a flat list of integers")
        if not (np.diff(frames.astype(np.int64), prepend=-1) > 0).all():
            raise self.fault("numbers must ascend, from 0 or above")
        if rows.ndim not in (1, 2) or len(rows) != len(frames):
            raise self.fault(f"{name} needs an id or a row of flags for each of numbers")
        if not len(frames):
            return Track.of([])
        if rows.ndim == 1 and rows.dtype.kind not in "iu":
            raise self.fault(f"{name} must be integers")
        if rows.ndim == 2 and rows.dtype != bool:
            is_unlabelled = (rows == UNLABELLED).all(axis=1, keepdims=True)
            if not (is_unlabelled | (rows == 0) | (rows == 1)).all():
                raise self.fault(f"{name} must be 0 or 1")
        rows = rows.astype(np.int64 if rows.ndim == 1 else np.int8, copy=False)
        return Track.of_frames(frames.astype(np.int64, copy=False), rows, clock)

    def fault(self, rule: str) -> InputError:
        return InputError(f"{self.label_file}: its reader gave {self.id} faulty labels: {rule}")

    @property
    def clock(self) -> Clock:
        """What `numbers` count, and so the numbers in files of predictions."""
        if self.numbering and self.numbering.rate >= (self.label_fps or 0):
            return self.numbering
        return Clock(Fraction(self.label_fps or 1))

    @property
    def is_frame_by_frame(self) -> bool:
        """Whether its labels name frames, and not intervals of time."""
        return all(track.frames is not None for track in self.tracks.values())

    @cached_property
    def numbers(self) -> Integers:
        """[N], ascending: the frames in use. By default, those that any track has looked at."""
        if self.chosen is not None:
            return self.chosen
        return reduce(np.union1d, map(self._sampled, self.tracks.values()), np.empty(0, np.int64))

    @cached_property
    def seconds(self) -> Seconds:
        """[N]: the time of each of `numbers`."""
        if not self.label_fps:
            return self.clock.start(self.numbers)
        return seconds_of(self.clock.sample(self.numbers, self.label_fps), self.label_fps)

    def _sampled(self, track: Track) -> Integers:
        clock, fps = self.clock, self.label_fps or 1
        if track.frames is None:
            # An open end reaches as far as any track does, until the recording tells more.
            last = max(other.labels.last_second for other in self.tracks.values())
            samples = np.arange(math.ceil((last - SLACK) * fps))
            return clock.number(samples[track.annotated(seconds_of(samples, fps))], fps)
        if not self.label_fps:
            return track.frames
        return track.frames[clock.number(clock.sample(track.frames, fps), fps) == track.frames]

    def rows(self, keep: Flags) -> Video:
        """Keep some of the frames in use."""
        return replace(self, chosen=self.numbers[keep])

    def at_rate(self, label_fps: int | None) -> Video:
        return replace(self, label_fps=label_fps, chosen=None)

    def annotated(self, track: str) -> Flags:
        """Return [N]: the frames for which a person has said what this track shows."""
        if track not in self.tracks:
            return np.zeros(len(self.numbers), bool)
        seen, frames = self.tracks[track].annotated(self.seconds), self.tracks[track].frames
        return seen if frames is None else seen & np.isin(self.numbers, frames)

    def ids(self, track: str) -> Integers:
        """Return [N]: each frame's class in a track that has one at a time, or `UNLABELLED`."""
        if track not in self.tracks:
            return np.full(len(self.numbers), UNLABELLED)
        return np.where(self.annotated(track), self.tracks[track].ids_at(self.seconds), UNLABELLED)

    def flags(self, track: str, classes: int) -> Flags:
        """Return [N, classes]: what each frame shows. Where nobody looked, that is nothing."""
        if track not in self.tracks:
            return np.zeros((len(self.numbers), classes), bool)
        return self.tracks[track].flags_at(self.seconds, classes) & self.annotated(track)[:, None]

    def ending_at(self, last: float) -> Video:
        """Fit intervals to a recording whose last sample is at `last` seconds.

        Open ends reach that far, and an end that was rounded up to a whole second is cut off.
        """
        if self.is_frame_by_frame or last > MAX_SECONDS:
            return self
        end = last + 1 / (self.label_fps or 1)

        def fitted(track: Track) -> Track:
            if track.labels.last_second <= end + 1 + SLACK:
                return track.until(end)
            return track.until(track.labels.last_second)

        tracks = {name: t if t.frames is not None else fitted(t) for name, t in self.tracks.items()}
        return replace(self, tracks=tracks, chosen=None)


@dataclass(frozen=True)
class Fold:
    """A published split, or one fold of it, as lists of video ids.

    Attributes:
        name: What results call it.
        test: None where the user has to list them; `caveat` then says why.
        official: Scores on `test` can be set beside published ones.
        caveat: What a user who does not list the test videos is told.
    """

    name: str
    train: list[str]
    val: list[str]
    test: list[str] | None
    official: bool = True
    caveat: str = ""


@dataclass(frozen=True)
class Rating:
    """Who labelled one track of one video.

    Attributes:
        raters: The `name_key` of each person whom the label files name.
        is_settled: Somebody has decided between them.
        unexamined: The `name_key` of each class that was looked for in other videos only.
        checked: The time that a person confirmed or corrected, on a track of one class at a time.
            Where the track has no class in it, that person found none.
    """

    raters: frozenset[str] = frozenset()
    is_settled: bool = False
    unexamined: frozenset[str] = frozenset()
    checked: Sequence[Stretch] = ()


@dataclass
class Dataset:
    """The videos under one root. Readers collect problems, so that all can be told at once.

    Attributes:
        doubts: What had to be assumed of a video's labels, which its scores repeat.
        settled: The values that the files gave for each key of `[data]` that was left open.
        has_class_lists: Its files or its config number the classes. If not, we did.
        features: Set if each video's `file` holds its features, and no recording.
        frame_files: Each video's pictures by frame number, if they do not lie in one folder.
        max_clip_seconds: Set if the videos are joined from short clips. A model's clip that
            reached back any further would cross from one into another.
        ratings: Who labelled each video and track, where the label files say so.
        listed: The facts of every video that a table lists, whether or not it has labels.
        fact_tables: The files that gave the videos' facts, each with its header for the case.
        contradictions: For each fact that a video has two values of, a message that names them.
    """

    root: Path
    format: str
    classes: Classes = Classes()
    videos: dict[str, Video] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    splits: dict[str, list[Fold]] = field(default_factory=dict)
    default_split: str = "random"
    doubts: dict[str, str] = field(default_factory=dict)
    settled: dict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))
    has_class_lists: bool = True
    features: FeatureForm | None = None
    frame_files: dict[str, dict[int, Path]] = field(default_factory=dict)
    max_clip_seconds: int | None = None
    ratings: dict[tuple[str, str], Rating] = field(default_factory=dict)
    listed: dict[str, dict[str, str]] = field(default_factory=dict)
    fact_tables: dict[Path, str] = field(default_factory=dict)
    contradictions: dict[str, str] = field(default_factory=dict)

    def error(self, message: str, video: str | None = None, track: str | None = None) -> None:
        self.problems.append(Problem(message, video, track=track))

    def warn(self, message: str, video: str | None = None, track: str | None = None) -> None:
        self.problems.append(Problem(message, video, is_error=False, track=track))

    def warn_unread(self, path: Path, cure: str) -> None:
        """Name a file that may hold labels. The notice is withdrawn if it proves to be features."""
        message = f"{path}: is not read; if it holds labels, {cure}"
        self.problems.append(Problem(message, is_error=False, unread=path))

    @contextmanager
    def collecting(self, video: str | None = None, track: str | None = None) -> Iterator[None]:
        """Note an error in one video, and go on to the next."""
        try:
            yield
        except (InputError, LoaderError) as error:
            self.error(str(error), video, track)

    def for_tracks(self, tracks: Collection[str]) -> Dataset:
        """Return it without the faults of other tracks, which do not stand in the way of these."""
        problems = [p for p in self.problems if p.track is None or p.track in tracks]
        return replace(self, problems=problems)

    def without(self, ids: Collection[str]) -> Dataset:
        """Return it without these videos and their faults."""
        videos = {id: video for id, video in self.videos.items() if id not in ids}
        problems = [problem for problem in self.problems if problem.video not in ids]
        return replace(self, videos=videos, problems=problems)

    def labelled_for(self, track: str) -> Dataset:
        """Return it without the videos in which nobody has looked at this track."""
        videos = {id: video for id, video in self.videos.items() if track in video.tracks}
        return replace(self, videos=videos)

    def distinct_problems(self) -> list[Problem]:
        """Return the problems, with those of one kind merged."""
        return distinct(self.problems)

    @property
    def ids(self) -> list[str]:
        """Every video that has labels, readable or not."""
        broken = {p.video for p in self.problems if p.video and p.is_error}
        return sorted({*self.videos, *broken})

    def raise_errors(self) -> None:
        """Raise the errors that concern the whole dataset, and no video in particular."""
        self.require_videos([])

    def require_track(self, track: str) -> None:
        """Raise unless it has classes for this track. Its errors may be why, so they go first."""
        if not self.classes.names(track):
            self.require_videos(self.ids)
            message = f"{self.root}: holds no labels for {plural(track)}"
            if self.format == "table" and track != "triplet":
                message += f". If a column or tier has them, give --set data.columns.{track}=NAME"
            raise InputError(message)

    def require_videos(self, ids: Iterable[str]) -> list[Video]:
        """Return these videos, or raise all the errors that concern them or the whole dataset."""
        wanted = dict.fromkeys(ids)
        concerning = (p for p in self.problems if p.is_error and (not p.video or p.video in wanted))
        errors = [problem.message for problem in distinct(concerning)]
        known = set(self.ids)
        if absent := [id for id in wanted if id not in known]:
            hint = suggestion(absent[0], self.ids)
            errors.append(f"{self.root}: has no labels for {some(absent)}{hint}")
        if len(errors) > 8:
            errors[8:] = [f"and {len(errors) - 8:,} more; `spirit data check` lists them all"]
        if errors:
            raise InputError("\n".join(errors))
        return [self.videos[id] for id in wanted]
