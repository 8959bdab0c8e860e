"""A video's truth and predictions over time, as strips of pixels that a page stretches.

Their names are text in the page, so that the reader's browser draws them in any script.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.evaluation.metrics import Flags, Floats
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.scores import label_lengths
from spirit.evaluation.reports.palette import BLUE, ORANGE, class_colours

MAX_CLASSES = 20
MAX_COLUMNS = 1000


@dataclass(frozen=True)
class Timeline:
    """One video's strips. Unlabelled time is transparent.

    Attributes:
        strips: Each strip's name and its RGBA pixels [rows, columns, 4].
        minutes: The times of their left and right edges.
        legend: What each colour stands for, as (name, "#rrggbb").
    """

    strips: list[tuple[str, NDArray[np.uint8]]]
    minutes: tuple[float, float]
    legend: list[tuple[str, str]] = field(default_factory=list)


def phase_ribbons(pair: Pair, names: Sequence[str]) -> Timeline:
    """Draw the true phases above the predicted ones, each in its own colour."""
    colours, strips = class_colours(len(names)), []
    for title, ids in (("Truth", pair.video.ids("phase")), ("Prediction", np.asarray(pair.phases))):
        shares, minutes = _columns(pair, ids[:, None] == np.arange(len(names)))
        pixels = np.array([_rgba(colour) for colour in colours])[shares.argmax(axis=0)]
        pixels[~shares.any(axis=0)] = 0
        strips.append((title, pixels[None]))
    return Timeline(strips, minutes, list(zip(names, colours, strict=True)))


def score_bands(pair: Pair, truth: Flags, names: Sequence[str]) -> Timeline:
    """For each of the commonest classes, draw a band of truth [N, C] above a band of scores."""
    scores = pair.class_scores(len(names))
    weights = truth.sum(axis=0) + 0.5 * (scores > 0.5).sum(axis=0)
    shown = np.argsort(-weights, kind="stable")[: np.clip((weights > 0).sum(), 1, MAX_CLASSES)]
    true, minutes = _columns(pair, truth[:, shown])
    predicted, _ = _columns(pair, scores[:, shown])
    pixels = np.empty((len(shown), 2, true.shape[1], 4), np.uint8)
    for band, (values, colour) in enumerate([(true, ORANGE), (predicted, BLUE)]):
        pixels[:, band] = _rgba(colour)
        pixels[:, band, :, 3] = 255 * values.clip(0, 1)
    legend = [("Truth", ORANGE), ("The model's score, darker where it is higher", BLUE)]
    return Timeline([(names[id], pixels[k]) for k, id in enumerate(shown)], minutes, legend)


def _rgba(colour: str) -> NDArray[np.uint8]:
    return np.array([*bytes.fromhex(colour[1:]), 255], np.uint8)


def _columns(pair: Pair, values: NDArray[Any]) -> tuple[Floats, tuple[float, float]]:
    """Average rows [N, C] by time into [C, columns], which is 0 in unlabelled time."""
    samples, lengths, fps = label_lengths(pair.video)
    # A sparse label lasts for several samples, and is repeated for each of them.
    rows = np.repeat(np.arange(len(samples)), lengths)
    within_label = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    times = samples[rows] - samples[0] + within_label
    span = int(times[-1]) + 1
    count = min(span, MAX_COLUMNS)
    columns = times * count // span
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, columns, values[rows].astype(float))
    means = sums / np.maximum(np.bincount(columns, minlength=count), 1)[:, None]
    return means.T, (samples[0] / fps / 60, (samples[0] + span) / fps / 60)
