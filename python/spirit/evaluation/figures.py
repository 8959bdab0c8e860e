"""What the figures of all tasks share. No user's name is ever read as mathematics."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from spirit.evaluation.pairs import Pair
from spirit.evaluation.palette import BLUE, ORANGE
from spirit.evaluation.predictions.scores import label_lengths

DEFAULT_FONT = "DejaVu Sans"
# The default font has Latin, Greek and Cyrillic, which end before this character.
_FIRST_OF_OTHER_SCRIPTS = "\u0530"
TIMELINE_CLASSES = 20
TIMELINE_COLUMNS = 1000


def font_families(texts: Iterable[str]) -> list[str]:
    """Return a list of fonts. Matplotlib takes each character from the first that has it."""
    if all(letter < _FIRST_OF_OTHER_SCRIPTS for letter in filter(str.isalpha, "".join(texts))):
        # Matplotlib opens every font of the list, which takes seconds on a desktop.
        return [DEFAULT_FONT]
    return [DEFAULT_FONT, *_installed_families()]


@cache
def _installed_families() -> list[str]:
    # The list that Matplotlib caches lacks the fonts that were installed after it first ran.
    fonts = font_manager.fontManager.ttflist = font_manager.FontManager().ttflist
    installed = (font for font in fonts if not font.fname.startswith(matplotlib.get_data_path()))
    return sorted({font.name for font in installed if font.weight == 400})


def style(texts: Iterable[str]) -> Any:
    """Return the context in which to make and render figures that show `texts`."""
    settings: Any = {
        "font.size": 9,
        "font.family": font_families(texts),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,
        "text.usetex": False,
    }
    return matplotlib.rc_context(settings)


def render(figure: Figure, format: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=130, bbox_inches="tight")
    return buffer.getvalue()


def short(name: str) -> str:
    return name if len(name) <= 48 else f"{name[:47]}…"


def time_columns(pair: Pair, values: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """Average rows into columns by time. Unlabelled time is NaN, which is left blank."""
    samples, lengths, fps = label_lengths(pair.video)
    starts = samples - samples[0]
    rows = np.repeat(np.arange(len(starts)), lengths)
    seconds = starts[rows] + np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    span = int(seconds[-1]) + 1
    count = min(span, TIMELINE_COLUMNS)
    bins = seconds * count // span
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, bins, values[rows])
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(bins, minlength=count)[:, None]
    return means.T, (samples[0] / fps / 60, (samples[0] + span) / fps / 60)


def score_bands(pair: Pair, truth: np.ndarray, names: Sequence[str]) -> Figure:
    """For each of the commonest classes, a band of truth [N, C] above a band of scores."""
    scores = np.asarray(pair.scores)
    weight = truth.sum(axis=0) + 0.5 * (scores > 0.5).sum(axis=0)
    shown = np.argsort(-weight, kind="stable")[: np.clip((weight > 0).sum(), 1, TIMELINE_CLASSES)]
    (top, minutes), (low, _) = (
        time_columns(pair, v[:, shown].astype(float)) for v in (truth, scores)
    )
    image = np.ones((len(shown), 5, top.shape[1], 4))
    for rows, values, colour in ((slice(0, 2), top, ORANGE), (slice(2, 4), low, BLUE)):
        image[:, rows, :, :3] = matplotlib.colors.to_rgb(colour)
        image[:, rows, :, 3] = np.nan_to_num(values.clip(0, 1))[:, None]
    figure = Figure(figsize=(8, 0.5 + 0.2 * len(shown)))
    axes = figure.subplots()
    extent = (*minutes, len(shown) - 0.4, -0.4)
    axes.imshow(
        image.reshape(-1, top.shape[1], 4), aspect="auto", interpolation="nearest", extent=extent
    )
    axes.set_yticks(range(len(shown)), [short(names[k]) for k in shown], fontsize=8)
    axes.set_xlabel("Minutes")
    return figure
