"""The figures of a report on phases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from spirit.evaluation.figures import short, time_columns
from spirit.evaluation.pairs import Pair
from spirit.evaluation.palette import class_colours
from spirit.evaluation.presentation import Results


def phase_ribbons(pair: Pair, names: Sequence[str]) -> Figure:
    figure = Figure(figsize=(9, 0.8))
    axes = figure.subplots()
    colours = class_colours(len(names))
    ribbons = []
    for ids in (pair.video.ids("phase"), np.asarray(pair.phases)):
        shares, minutes = time_columns(pair, ids[:, None] == np.arange(len(names)))
        ribbons.append(np.where(np.nansum(shares, axis=0) == 0, np.nan, shares.argmax(axis=0)))
    scale: Any = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(names) - 0.5}
    axes.imshow(
        ribbons, aspect="auto", interpolation="nearest", extent=(*minutes, 1.5, -0.5), **scale
    )
    axes.axhline(0.5, color="white", linewidth=3)
    axes.set_yticks([0, 1], ["Truth", "Prediction"])
    axes.set_xlabel("Minutes")
    return figure


def phase_legend(names: Sequence[str]) -> Figure:
    figure = Figure(figsize=(9, 0.2))
    patches = [Patch(color=colour) for colour in class_colours(len(names))]
    figure.legend(patches, [f" {short(n)}" for n in names], loc="center", ncols=4, frameon=False)
    return figure


def confusion_matrix(results: Results, names: Sequence[str]) -> Figure:
    counts = np.array(results["confusion"])
    names = [short(name) for name in names]
    frames = counts.sum(axis=1) + results.get("no_phase", 0)
    shares = counts / np.maximum(frames, 1)[:, None]
    figure = Figure(figsize=(min(2 + 0.35 * len(names), 14),) * 2)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Prediction", ylabel="Truth")
    for row, column in np.argwhere(shares >= 0.005):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(
            column, row, f"{100 * shares[row, column]:.0f}", ha="center", va="center", c=colour
        )
    return figure
