"""The scores of a command's finished recordings, from which it goes on after being killed."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from spirit.config.plugins import code_identity
from spirit.data.joined import Source, parts_of
from spirit.evaluation.predictions.scores import Scores
from spirit.models.card import Card
from spirit.storage.cache import digest
from spirit.storage.cache.entries import file_state
from spirit.storage.files import hash_file, replacing
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.versions import package_versions


def model_identity(ensemble: Ensemble, cards: Sequence[Card]) -> str:
    """Name a model by its weights and its code, wherever they lie."""
    code = [card.with_code(code_identity).model_dump_json() for card in cards]
    return digest([hash_file(weights) for weights in ensemble.weights], ensemble.average, code)


class Finished:
    """A hidden folder, which lasts until the command has done all of its recordings.

    Args:
        folder: Where the command writes.
        settings: All that the results depend on, besides the recording.
    """

    def __init__(self, folder: Path, *settings: object) -> None:
        self._folder = folder / ".spirit-unfinished"
        self._settings = package_versions(), settings
        self._names: list[str] = []

    def place(self, id: str, source: Source) -> Path | None:
        """Return the file for a recording as it is now. Any write to the recording changes it."""
        try:
            files = [
                file
                for part in parts_of(source)
                for file in (sorted(part.glob("[!.]*")) if part.is_dir() else [part])
            ]
            states = [(file.resolve(), file_state(file)) for file in files]
        except OSError:
            return None
        self._names.append(name := digest(id, [part.resolve() for part in parts_of(source)]))
        return self._folder / f"{name}-{digest(self._settings, states)}.npz"

    def clear(self) -> None:
        """Forget these recordings. Another command may be writing others into the same place."""
        for path in [path for name in self._names for path in self._folder.glob(f"{name}-*")]:
            path.unlink(missing_ok=True)
        if not any(self._folder.glob("*.npz")):
            shutil.rmtree(self._folder, ignore_errors=True)


def read_finished(place: Path | None) -> Scores | None:
    try:
        with np.load(place or "") as arrays:
            kept = {key: array if array.ndim else array.item() for key, array in arrays.items()}
        further = {key[1:]: kept.pop(key) for key in list(kept) if key.startswith("+")}
        return Scores(**kept, further=further)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return None


def keep_finished(place: Path | None, scores: Scores) -> None:
    if place:
        with replacing(place) as partial:
            arrays: dict[str, Any] = vars(scores) | {
                f"+{track}": rows for track, rows in scores.further.items()
            }
            np.savez(partial, **{key: arrays[key] for key in arrays.keys() - {"further"}})
