"""What every reader gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spirit.datasets.problems import Problem, distinct
from spirit.errors import InputError, log, some, suggestion
from spirit.loader import LoaderError, Ontology

if TYPE_CHECKING:
    from spirit.datasets.joined import Source

Integers = NDArray[np.int64]

UNLABELLED = -1
MAX_CLASSES = 2000
MAX_SECONDS = 100 * 3600
MAX_NUMBER = 2**40
# The kinds of label, and what each has in time that no interval covers.
_UNCOVERED = {"triplets": 0, "phases": UNLABELLED, "events": 0}


@dataclass(frozen=True)
class Clock:
    """How frame numbers meet time: number n is at (n - origin) / rate seconds."""

    rate: Fraction = Fraction(1)
    origin: int = 0

    def number(self, samples: Integers, fps: int = 1) -> Integers:
        """Return the frame on screen at sample k, which is k / fps seconds + 0.5 ms."""
        ticks = (samples * 2000 + fps) * self.rate.numerator
        return ticks // (2000 * fps * self.rate.denominator) + self.origin

    def sample(self, numbers: Integers, fps: int = 1) -> Integers:
        """Return the first sample that shows frame n or a later one."""
        ticks = ((numbers - self.origin) * 2000 * self.rate.denominator - self.rate.numerator) * fps
        return -(-ticks // (2000 * self.rate.numerator))


@dataclass(frozen=True)
class Classes:
    """What a dataset is labelled with, or a model predicts."""

    ontology: Ontology | None = None
    phases: tuple[str, ...] = ()
    events: tuple[str, ...] = ()


@dataclass(frozen=True)
class Video:
    """One recording's labels, and where its frames are.

    Attributes:
        numbers: [N], ascending: the labelled frames, by the dataset's own numbers.
        triplets: [N, K]: which triplets each of them shows.
        phases: [N]: its phase, or `UNLABELLED`.
        events: [N, E]: 1 for each event that it shows and else 0, or a row of `UNLABELLED`.
        raw: Where `numbers` are not times: the rate of the uncut video, and each one's frame in it.
        from_intervals: The labels are spans of time, whose last end may have been rounded up.
        facts: What is known of case, centre, room, surgeon, procedure and date.
        has_predictions: Some of the labels are a model's, which a reviewer left unchecked.
    """

    id: str
    label_file: Path
    numbers: Integers
    triplets: NDArray[np.bool_] | None = None
    phases: Integers | None = None
    events: NDArray[np.int8] | None = None
    clock: Clock = Clock()
    raw: tuple[Fraction, Integers] | None = None
    from_intervals: bool = False
    facts: dict[str, str] = field(default_factory=dict)
    file: Source | None = None
    folder: Path | None = None
    has_predictions: bool = False

    @property
    def seconds(self) -> Integers:
        return self.clock.sample(self.numbers)

    @property
    def labels(self) -> dict[str, Any]:
        """Its arrays of labels, by the attribute that holds each."""
        arrays = {kind: getattr(self, kind) for kind in _UNCOVERED}
        return {kind: array for kind, array in arrays.items() if array is not None}

    def rows(self, keep: NDArray[np.bool_]) -> Video:
        kept = {kind: array[keep] for kind, array in self.labels.items()}
        return replace(self, numbers=self.numbers[keep], **kept)

    def per_second(self) -> Video:
        """Keep the labels that meet a sample at 1 fps."""
        return self.rows(self.clock.number(self.seconds) == self.numbers)

    def ending_at(self, last: int) -> Video:
        """Fit intervals to a recording whose last whole second is `last`.

        An end that was rounded up loses its second, and time after the last interval shows no
        triplet and no event.
        """
        end = int(self.seconds[-1]) if len(self.numbers) else last
        if not self.from_intervals or last > MAX_SECONDS:
            return self
        if end == last + 1:
            log.warning("%s: its last interval ends under a second after the video", self.id)
            return self.rows(self.seconds <= last)
        if end >= last or all(_UNCOVERED[kind] == UNLABELLED for kind in self.labels):
            return self
        added = self.clock.number(np.arange(end + 1, last + 1))
        longer: dict[str, Any] = {}
        for kind, array in self.labels.items():
            tail = np.full((len(added), *array.shape[1:]), _UNCOVERED[kind], array.dtype)
            longer[kind] = np.concatenate([array, tail])
        return replace(self, numbers=np.append(self.numbers, added), **longer)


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


@dataclass
class Dataset:
    """The videos under one root. Readers collect problems, so that all can be told at once."""

    root: Path
    format: str
    classes: Classes = Classes()
    videos: dict[str, Video] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    splits: dict[str, list[Fold]] = field(default_factory=dict)
    default_split: str = "random"
    # What had to be assumed of a video's labels, which its scores repeat.
    doubts: dict[str, str] = field(default_factory=dict)

    def error(self, message: str, video: str | None = None) -> None:
        self.problems.append(Problem(message, video))

    def warn(self, message: str, video: str | None = None) -> None:
        self.problems.append(Problem(message, video, is_error=False))

    @contextmanager
    def collecting(self, video: str | None = None) -> Iterator[None]:
        """Note an error in one video, and go on to the next."""
        try:
            yield
        except (InputError, LoaderError) as error:
            self.error(str(error), video)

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
