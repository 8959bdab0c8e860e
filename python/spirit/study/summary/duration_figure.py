"""The figure of `spirit summary`: a panel for each class, with a point for each case."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from spirit.errors import log
from spirit.evaluation.figures import render, style
from spirit.evaluation.metrics import Flags, Floats
from spirit.evaluation.palette import BLUE, ORANGE
from spirit.study.summary.durations import Case, Summary

MAX_CLASSES = 23
COLUMNS = 4


def draw_durations(summary: Summary) -> bytes:
    """Return a PNG. Without groups, the classes share one panel."""
    overall = summary.durations(summary.cases)
    longest = sorted(range(len(summary.names)), key=lambda k: -overall[k][1].sum())[:MAX_CLASSES]
    if len(longest) < len(summary.names):
        log.info("The figure shows the %d longest classes; the tables have all", len(longest))
    shown = [*sorted(longest), -1]
    names = [name for name, _ in overall]
    groups = list(summary.groups)
    panels = [("", [(names[k], _points(summary.cases, k)) for k in shown])]
    if summary.by:
        by_group = list(zip(groups, summary.groups.values(), strict=True))
        panels = [(names[k], [(g, _points(cases, k)) for g, cases in by_group]) for k in shown]
    columns = min(len(panels), COLUMNS)
    rows = -(-len(panels) // columns)
    height = min(rows * (1.1 + 0.3 * len(panels[0][1])), 60)
    with style([*names, *groups]):
        figure = Figure(figsize=(max(8, 3.2 * columns), height + 0.4), layout="constrained")
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, (title, boxes) in zip(grid, panels, strict=False):
            minutes = [values for _, (values, _) in boxes]
            for place, (_, (values, predicted)) in enumerate(boxes):
                if len(values):
                    q1, median, q3 = np.percentile(values, [25, 50, 75])
                    axes.barh(place, q3 - q1, 0.6, q1, color=BLUE, alpha=0.2)
                    axes.vlines(median, place - 0.3, place + 0.3, "black", zorder=3)
                    offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
                    fill, edge = (
                        np.where(predicted, "none", BLUE),
                        np.where(predicted, ORANGE, BLUE),
                    )
                    axes.scatter(
                        values,
                        place + offsets,
                        14,
                        fill.tolist(),
                        edgecolors=edge.tolist(),
                        alpha=0.7,
                    )
            axes.set_yticks(range(len(boxes)), [name[:40] for name, _ in boxes])
            axes.set(title=textwrap.fill(title[:80], 36), xlabel="Minutes")
            most = max(values.max(initial=0) for values in minutes)
            axes.set(xlim=(0, 1.05 * most or 1), ylim=(len(boxes) - 0.5, -0.5))
        for axes in grid[len(panels) :]:
            axes.set_visible(False)
        key = "A point is a case; the line is the median, and the box its quartiles."
        if summary.caution:
            key += f"\n{summary.caution} They are the orange rings."
        figure.supxlabel(key, size=9)
        return render(figure)


def _points(cases: Sequence[Case], k: int) -> tuple[Floats, Flags]:
    """Return the minutes of class k in the cases that have it, and which of those are predicted."""
    seconds = np.array([[*case.seconds, case.total][k] for case in cases])
    predicted = np.array([case.predicted > 0 for case in cases])
    return seconds[seconds > 0] / 60, predicted[seconds > 0]
