"""What the formats with one label file per video share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.classes import difference, from_lists, to_lists
from spirit.data.records import MAX_CELLS, MAX_NUMBER, Classes, Dataset, Integers, Video, plural
from spirit.errors import InputError, first_line, some
from spirit.loader import Ontology

# Reads one file. It raises what makes the file useless, and reports other faults to the dataset.
ReadOne = Callable[[Dataset, str, Path], tuple[Video, Classes]]


def read_each(dataset: Dataset, files: Mapping[str, Path], read_one: ReadOne) -> None:
    """Read every file. The dataset takes the class lists that most of them hold."""
    classes_of = {}
    for id, path in files.items():
        with dataset.collecting(id):
            try:
                video, classes = read_one(dataset, id, path)
            except InputError:
                raise
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
                raise InputError(f"{path}: is not a {dataset.format} file: {cause}") from None
            if all(track.frames is None and not len(track) for track in video.tracks.values()):
                raise InputError(f"{path}: labels no frame")
            dataset.videos[id], classes_of[id] = video, classes
    if classes_of:
        dataset.classes = Counter(classes_of.values()).most_common(1)[0][0]
        usual = next(files[id] for id in classes_of if classes_of[id] == dataset.classes)
        for id, classes in classes_of.items():
            for track in dict.fromkeys([*dataset.classes.tracks, *classes.tracks]):
                if how := difference(classes, dataset.classes, track):
                    cause = f"its {plural(track)} differ from {usual.name}'s: {how}"
                    dataset.error(f"{files[id]}: {cause}", id)


def whole_numbers(values: Sequence[Any], path: Path, what: str) -> Integers:
    array = np.array(values, np.float64)
    wrong = ~((array == np.round(array)) & (np.abs(array) < MAX_NUMBER))
    if wrong.any():
        raise InputError(f"{path}: {what} {array[wrong][0]:g} is not a whole number below 2^40")
    return array.astype(np.int64)


def frame_order(numbers: Integers, path: Path) -> Integers:
    """Return what sorts a file's frame numbers."""
    order = np.argsort(numbers, kind="stable")
    if (numbers < 0).any():
        raise InputError(f"{path}: frame {numbers.min()} has a negative number")
    ascending = numbers[order]
    repeated = ascending[1:][np.diff(ascending) == 0]
    if len(repeated):
        raise InputError(f"{path}: frame {repeated[0]} is listed twice")
    return order


def categories(
    lists: Mapping[str, Iterable[tuple[Any, str]]], default: Classes, path: Path
) -> Classes:
    """Build classes from (id, name) pairs, with the published ones for lists that are absent."""
    names = to_lists(default)
    for kind in ("instrument", "verb", "target", "triplet", "phase"):
        pairs = sorted((int(id), name) for id, name in lists.get(kind, ()) if int(id) != -1)
        if [id for id, _ in pairs] != list(range(len(pairs))):
            raise InputError(f"{path}: its {kind} ids do not count up from 0")
        names[f"{kind}s"] = [name for _, name in pairs] or names[f"{kind}s"]
    return from_lists(names, path)


class FileFaults:
    """Reports one file's faulty frames, in one error for each kind."""

    def __init__(self, dataset: Dataset, id: str, path: Path) -> None:
        self.dataset, self.id, self.path = dataset, id, path

    def report(self, frames: Integers, wrong: NDArray[np.bool_], why: Callable[[int], str]) -> None:
        if len(rows := np.flatnonzero(wrong)):
            others = f"; see also frames {some(frames[rows[1:]], 10)}" if len(rows) > 1 else ""
            cause = f"frame {frames[rows[0]]} {why(rows[0])}{others}"
            self.dataset.error(f"{self.path}: {cause}", self.id)

    def in_range(self, frames: Integers, ids: Integers, kind: str, count: int) -> NDArray[np.bool_]:
        """Mark the ids that name a class. -1 means absent."""
        self.report(
            frames,
            (ids < -1) | (ids >= count),
            lambda k: f"has {kind} id {ids[k]}, but its class list has ids 0-{count - 1}",
        )
        return (ids >= 0) & (ids < count)

    def multi_hot(self, numbers: Integers, rows: Integers, ontology: Ontology) -> NDArray[np.bool_]:
        """Turn rows of (frame, triplet, instrument, verb, target) into [frames, triplets]."""
        count = len(ontology.triplets)
        if len(numbers) * count > MAX_CELLS:
            raise InputError(f"{self.path}: frames x triplets is past the limit of {MAX_CELLS:,}")
        listed = np.isin(rows[:, 0], numbers)
        self.report(rows[:, 0], ~listed, lambda _: "has a triplet but is not among the images")
        rows = rows[listed & self.in_range(rows[:, 0], rows[:, 1], "triplet", count)]
        frames, triplets, parts = rows[:, 0], rows[:, 1], rows[:, 2:]
        expected = np.array(ontology.triplets)[triplets]
        self.report(
            frames,
            ((parts != expected) & (parts != -1)).any(axis=1),
            lambda k: (
                f"has instrument, verb and target {parts[k].tolist()}, but its triplet "
                f"{triplets[k]} is {expected[k].tolist()}"
            ),
        )
        hot = np.zeros((len(numbers), count), bool)
        hot[np.searchsorted(numbers, frames), triplets] = True
        return hot
