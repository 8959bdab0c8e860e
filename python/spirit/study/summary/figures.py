"""The figures of a summary: a point for each case, and each case's timeline."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spirit.data.labels.tracks import Interval
from spirit.errors import log
from spirit.evaluation.reports.figures import render, short, style
from spirit.evaluation.reports.palette import class_colours
from spirit.study.summary.cases import Case
from spirit.study.summary.measures import TOTAL, Measure, Summary
from spirit.study.summary.tables import time_unit
from spirit.study.timelines import Strip, draw_timelines

MAX_CLASSES = 23
# Within phases, a figure has a row for each phase and group, so it has room for fewer classes.
MAX_CLASSES_WITHIN = 12
COLUMNS = 4
_GREY = "#9aa4b0"
# Journals ask for fonts that stay text. With a fixed salt, an SVG's ids are the same each time.
_VECTOR_STYLE: Any = {"pdf.fonttype": 42, "svg.hashsalt": "spirit"}


class Drawing(NamedTuple):
    """A figure's file name without its ending, its caption, and its content in each format."""

    name: str
    caption: str
    files: dict[str, bytes]


class Box(NamedTuple):
    """One row of a panel."""

    label: str
    cases: Sequence[Case]
    measure: Measure
    colour: str


def draw_figures(summary: Summary) -> list[Drawing]:
    key = "A point is a case, the line is the median, and the box spans the quartiles."
    if any(case.source != "labels" for case in summary.cases):
        key += " Open points rest on unchecked predictions."
    track = summary.task.track
    caption = f"Duration of each {track}. {key}"
    drawings = [Drawing("durations", caption, _draw(summary, _duration_panels(summary)))]
    if summary.within:
        caption = f"Time of each {track} within each {summary.within.track}. {key}"
        drawings.append(Drawing("within", caption, _draw(summary, _within_panels(summary))))
    course = summary.within or summary.task
    if course.is_exclusive:
        names = course.class_names(summary.classes)
        colours = class_colours(len(names))
        strips = [
            Strip(
                f"{case.name} ({group})" if summary.by else case.name,
                [(own.start, own.end, colours[own.id]) for own in _intervals(case, course.track)],
            )
            for group, cases in summary.groups.items()
            for case in cases
        ]
        svg = draw_timelines(strips, list(zip(names, colours, strict=True)))
        drawings.append(Drawing("timelines", f"The {course.name} of each case.", {"svg": svg}))
    return drawings


def _intervals(case: Case, track: str) -> Sequence[Interval]:
    return case.tracks[track].as_labels().joined().intervals


def _longest(summary: Summary, most: int) -> list[str]:
    """Return the classes that take the most time, in their own order."""
    seconds = {name: summary.values(summary.cases, Measure(name)).sum() for name in summary.names}
    longest = sorted(seconds, key=lambda name: -seconds[name])[:most]
    if len(longest) < len(seconds):
        log.info("A figure shows the %d longest classes; the tables have all", len(longest))
    return [name for name in summary.names if name in longest]


def _duration_panels(summary: Summary) -> dict[str, list[Box]]:
    """Without groups, the classes share one panel."""
    colours = dict(zip(summary.names, class_colours(len(summary.names)), strict=True))
    shown = {name: colours[name] for name in _longest(summary, MAX_CLASSES)} | {TOTAL: _GREY}
    if not summary.by:
        boxes = [
            Box(summary.title(name), summary.cases, Measure(name), colour)
            for name, colour in shown.items()
        ]
        return {"": boxes}
    return {
        summary.title(name): [
            Box(group, cases, Measure(name), colour) for group, cases in summary.groups.items()
        ]
        for name, colour in shown.items()
    }


def _within_panels(summary: Summary) -> dict[str, list[Box]]:
    colours = class_colours(len(summary.phases))
    return {
        name: [
            Box(f"{phase}: {group}" if summary.by else phase, cases, Measure(name, phase), colour)
            for phase, colour in zip(summary.phases, colours, strict=True)
            for group, cases in summary.groups.items()
        ]
        for name in _longest(summary, MAX_CLASSES_WITHIN)
    }


def _draw(summary: Summary, panels: dict[str, list[Box]]) -> dict[str, bytes]:
    labels = [box.label for box in next(iter(panels.values()))]
    columns = min(len(panels), COLUMNS)
    rows = math.ceil(len(panels) / columns)
    size = max(7, 2.6 * columns), min(rows * (1.1 + 0.26 * len(labels)), 60)
    unit, seconds = time_unit(summary)
    with style([*panels, *labels]), matplotlib.rc_context(_VECTOR_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, (title, boxes) in zip(grid, panels.items(), strict=False):
            most = max(_draw_box(axes, k, summary, box, seconds) for k, box in enumerate(boxes))
            axes.set_yticks(range(len(labels)), map(short, labels))
            axes.set(title=textwrap.fill(title[:80], 28), xlabel=unit.capitalize())
            # Points at zero lie clear of the axis.
            axes.set(xlim=(-0.04 * (most or 1), 1.05 * (most or 1)), ylim=(len(labels) - 0.5, -0.5))
        for axes in grid[len(panels) :]:
            axes.set_visible(False)
        files = {"png": render(figure)}
        # The layout is found once, which takes most of the time.
        figure.set_layout_engine("none")
        return files | {format: render(figure, format) for format in ("svg", "pdf")}


def _draw_box(axes: Axes, place: int, summary: Summary, box: Box, seconds: int) -> float:
    """Draw one row, and return its largest value."""
    cases = [case for case in box.cases if not math.isnan(summary.value(case, box.measure))]
    if not cases:
        return 0
    values = summary.values(cases, box.measure) / seconds
    low, median, high = np.percentile(values, [25, 50, 75])
    axes.barh(place, high - low, 0.7, low, color=box.colour)
    axes.vlines(median, place - 0.35, place + 0.35, "black", zorder=3)
    offsets = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
    fills = ["black" if case.source == "labels" else "white" for case in cases]
    axes.scatter(values, place + offsets, 12, fills, edgecolors="black", linewidths=0.6, zorder=4)
    return float(values.max())
