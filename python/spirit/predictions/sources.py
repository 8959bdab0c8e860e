"""Anyone's file or folder of predictions: which task it is for, and which videos it holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from spirit.datasets.readers.phase_file import ENDING
from spirit.datasets.readers.phase_values import Spelling
from spirit.datasets.records import Classes
from spirit.errors import InputError
from spirit.predictions.arrays import array_files, read_array
from spirit.predictions.phases import phase_files, read_phases
from spirit.predictions.scores import Prediction
from spirit.predictions.triplets import read_triplet_array, read_triplets, triplet_entries


@dataclass(frozen=True)
class Source:
    """`read` takes one of `videos`, so that those which are not scored need not be sound."""

    task: str
    videos: list[str]
    read: Callable[[str], Prediction]


def open_predictions(path: Path, classes: Classes, spelling: Spelling | None = None) -> Source:
    """Open phase files, arrays, or a JSON file of triplet scores."""
    if files := phase_files(path):
        return _phases(files, classes, spelling)
    triplets = len(classes.ontology.triplets) if classes.ontology else 0
    if files := array_files(path):
        if _hold_phases(files, triplets, len(classes.phases)):
            return _phases(files, classes, spelling)
        return Source("triplets", list(files), lambda id: read_triplet_array(files[id], triplets))
    if path.is_dir():
        raise InputError(
            f"{path}: holds no files named <video>{ENDING}, <video>.npy or <video>.npz"
        )
    entries = triplet_entries(path)
    return Source(
        "triplets", list(entries), lambda id: read_triplets(path, id, entries[id], triplets)
    )


def _phases(files: Mapping[str, Path], classes: Classes, spelling: Spelling | None) -> Source:
    return Source(
        "phases", list(files), lambda id: read_phases(files[id], classes.phases, spelling)
    )


def _hold_phases(files: Mapping[str, Path], triplets: int, phases: int) -> bool:
    """Where a dataset has labels of both kinds, the first array's width tells."""
    if not (triplets and phases):
        return bool(phases)
    path = next(iter(files.values()))
    width = read_array(path)[1].shape[1:]
    if width == (triplets,) == (phases,):
        raise InputError(
            f"{path}: its {phases} columns could be triplets or phases; save triplets as JSON, "
            "or phases as ids"
        )
    return width in ((), (1,), (phases,)) and width != (triplets,)
