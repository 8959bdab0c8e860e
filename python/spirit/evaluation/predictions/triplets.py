"""Triplet predictions in the MultiBypassTriplets2026 format: {video: {frame: [scores]}}."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.errors import InputError, some
from spirit.evaluation.predictions.arrays import as_scores, read_array
from spirit.evaluation.predictions.scores import Prediction, PredictionSource, Scores, format_rows
from spirit.storage.files import read_json, replacing


def write_triplets(path: Path, videos: Mapping[str, Scores]) -> None:
    entries = {video: entry(scores.numbers, scores.values) for video, scores in videos.items()}
    write_entries(path, entries)


def entry(numbers: Iterable[int], values: NDArray[np.floating]) -> str:
    """Return one video's scores as a JSON object, with a line for each frame."""
    rows = zip(numbers, format_rows(values), strict=True)
    return "{\n" + ",".join(f'"{number}": [{row}]\n' for number, row in rows) + "}"


def write_entries(path: Path, entries: Mapping[str, str]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write("{")
        for position, (video, text) in enumerate(entries.items()):
            file.write(f"{',' if position else ''}\n{json.dumps(video)}: {text}")
        file.write("}\n")


def read_entries(path: Path) -> dict[str, str]:
    """Return each video's entry, in a file that `write_entries` wrote."""
    videos = json.loads(path.read_bytes())
    return {video: entry(rows, np.array(list(rows.values()))) for video, rows in videos.items()}


def read_triplet_array(path: Path, classes: int, noun: str) -> Prediction:
    numbers, values = read_array(path)
    return Prediction(path, numbers, as_scores(path, values, classes, noun))


def json_source(path: Path, classes: int, noun: str) -> PredictionSource:
    entries = read_json(path, limit_mb=2048)
    return PredictionSource(
        list(entries), lambda id: read_triplets(path, id, entries[id], classes, noun)
    )


def json_width(path: Path) -> int | None:
    """Return how many scores the first frame of a JSON file has."""
    frames = next(iter(read_json(path, limit_mb=2048).values()), None)
    row = next(iter(frames.values()), None) if isinstance(frames, dict) else None
    return len(row) if isinstance(row, list) else None


def read_triplets(path: Path, video: str, frames: Any, classes: int, noun: str) -> Prediction:
    where = f"{path}: {video}"
    if not isinstance(frames, dict):
        raise InputError(f"{where} must map frame numbers to lists of scores")
    if odd := [key for key in frames if not (key.strip().isdecimal() and len(key) <= 15)]:
        raise InputError(f"{where} has {odd[0]!r:.40} for a frame number")
    numbers = np.array([int(key) for key in frames], np.int64)
    values = _matrix(frames, classes, noun, where)
    if len(wrong := numbers[~np.isfinite(values).all(axis=1)]):
        raise InputError(f"{where} has NaN or infinite scores at frame {some(wrong)}")
    order = np.argsort(numbers)
    ascending = numbers[order]
    repeated = ascending[1:][np.diff(ascending) == 0]
    if len(repeated):
        raise InputError(f"{where} has frame {repeated[0]} twice")
    return Prediction(path, numbers[order], values[order])


def _matrix(frames: dict[str, Any], classes: int, noun: str, where: str) -> NDArray[np.float64]:
    for frame, row in frames.items():
        if not isinstance(row, list) or len(row) != classes:
            count = len(row) if isinstance(row, list) else "no list of"
            raise InputError(f"{where}, frame {frame} has {count} scores, for {classes} {noun}")
        if not set(map(type, row)) <= {float, int}:
            raise InputError(f"{where}, frame {frame} has a score that is not a number")
    try:
        return np.array(list(frames.values()), np.float64).reshape(len(frames), classes)
    except OverflowError:
        raise InputError(f"{where} has a score that is too large") from None
