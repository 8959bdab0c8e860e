"""What all tasks measure with. NaN marks a class that a video does not hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]


def average_precision(truth: Flags, scores: Floats) -> Floats:
    """Return each column's AP as scikit-learn defines it: tied scores share one threshold."""
    precisions = np.full(truth.shape[1], np.nan)
    for column in np.flatnonzero(truth.any(axis=0)):
        ranked, positives = np.sort(scores[:, column]), np.sort(scores[truth[:, column], column])
        retrieved = len(ranked) - np.searchsorted(ranked, positives)
        found = len(positives) - np.searchsorted(positives, positives)
        precisions[column] = (found / retrieved).mean()
    return precisions


def overlap_scores(hits: Floats, actual: Floats, predicted: Floats) -> dict[str, Floats]:
    """From counts of frames per class. Precision is 0 for a class that is never predicted."""
    actual = np.where(actual > 0, actual, np.nan)
    return {
        "precision": np.where(actual > 0, hits / np.maximum(predicted, 1), np.nan),
        "recall": hits / actual,
        "jaccard": hits / (actual + predicted - hits),
        "f1": 2 * hits / (actual + predicted),
    }


def mean(values: ArrayLike, axis: int | None = None) -> Any:
    """Average what is defined. Unlike `np.nanmean`, it is quiet when nothing is."""
    values = np.asarray(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nansum(values, axis) / np.sum(~np.isnan(values), axis, values.dtype)


def median(values: Floats) -> float:
    """Return the median of what is defined, or NaN."""
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def overall(per_video: Floats) -> float:
    """[videos, classes] -> the mean over videos, then over the classes that are defined."""
    return float(mean(mean(per_video, axis=0)))


def centre_rows(centres: Sequence[str | None]) -> dict[str, list[int]]:
    names = sorted({centre for centre in centres if centre})
    return {name: [k for k, centre in enumerate(centres) if centre == name] for name in names}


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Group dotted names: {"segment_f1.10": x} -> {"segment_f1": {"10": x}}."""
    groups: dict[str, Any] = {}
    for name, value in values.items():
        group, _, key = name.rpartition(".")
        if group:
            groups.setdefault(group, {})[key] = value
        else:
            groups[key] = value
    return groups


def named(values: Mapping[str, Any], name: str) -> Any:
    """Look up a metric by its dotted name. Results that were stored without it give None."""
    group, _, key = name.rpartition(".")
    if group:
        values = values.get(group) or {}
    return values.get(key)


def plain(value: Any) -> Any:
    """Turn NumPy's types into JSON's, and NaN into null."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(inner) for inner in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and np.isnan(value) else value
