"""The files of `spirit table --out`: a paper's tables and plots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from spirit.evaluation.metrics import mean
from spirit.evaluation.reports.cautions import Groups
from spirit.evaluation.reports.comparison import gap_table, runs_table
from spirit.evaluation.reports.figures import render, short, style
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.reports.protocol import presentation_of
from spirit.storage.files import replacing, write_text

TABLE_FILES = (
    *(f"{name}.{suffix}" for name in ("table", "gap") for suffix in ("md", "csv", "tex")),
    *(f"{name}.{suffix}" for name in ("boxes", "bars") for suffix in ("pdf", "png")),
)


def write_tables(
    folder: Path, groups: Groups, differences: Mapping[str, Results] | None = None
) -> None:
    """Write `TABLE_FILES`. There is a gap only if runs held out a centre."""
    for name, table in (("table", runs_table(groups, differences)), ("gap", gap_table(groups))):
        texts = {"md": table.markdown(), "csv": table.csv(), "tex": table.latex()} if table else {}
        for suffix, text in texts.items():
            write_text(folder / f"{name}.{suffix}", text)
    with style([*groups, *bar_names(groups)]):
        for name, draw in (("boxes", class_boxes), ("bars", class_bars)):
            for suffix in ("pdf", "png"):
                with replacing(folder / f"{name}.{suffix}") as partial:
                    partial.write_bytes(render(draw(groups), suffix))


def _class_scores(members: Sequence[Results], for_bars: bool) -> tuple[list[str], np.ndarray]:
    """Return class names, and each one's score in percent, averaged over a group's members."""
    scores = defaultdict(list)
    for results in members:
        for name, score in presentation_of(results).class_scores(results, for_bars).items():
            scores[name].append(score)
    return list(scores), np.array([100 * mean(np.array(runs, float)) for runs in scores.values()])


def class_boxes(groups: Groups) -> Figure:
    """The spread of per-triplet AP, or of per-phase F1, in each run (Fig. 6)."""
    scores = [_class_scores(members, for_bars=False)[1] for members in groups.values()]
    figure = Figure(figsize=(max(4, 0.8 * len(groups)), 3.5))
    axes = figure.subplots()
    presentation = presentation_of(next(iter(groups.values()))[0])
    axes.boxplot([group[~np.isnan(group)] for group in scores], showmeans=True)
    axes.set_xticks(range(1, len(groups) + 1), map(short, groups), rotation=30, ha="right")
    axes.set(ylabel=f"{presentation.box_title}, %", ylim=(-2, 102))
    return figure


def bar_names(groups: Groups) -> list[str]:
    """Return the verbs or phases that some group has a score for."""
    scores = (
        zip(*_class_scores(members, for_bars=True), strict=True) for members in groups.values()
    )
    return list(dict.fromkeys(name for group in scores for name, x in group if not np.isnan(x)))


def class_bars(groups: Groups) -> Figure:
    """Each run's AP per verb (Fig. 7), or F1 per phase."""
    scores = [
        dict(zip(*_class_scores(members, for_bars=True), strict=True))
        for members in groups.values()
    ]
    names = bar_names(groups)
    figure = Figure(figsize=(min(max(5, len(names) * (0.3 + 0.15 * len(groups))), 24), 3.5))
    axes = figure.subplots()
    width = 0.8 / len(groups)
    bars = [
        axes.bar(
            np.arange(len(names)) - 0.4 + (k + 0.5) * width,
            [group.get(n, np.nan) for n in names],
            width,
        )
        for k, group in enumerate(scores)
    ]
    presentation = presentation_of(next(iter(groups.values()))[0])
    axes.set_xticks(range(len(names)), map(short, names), rotation=30, ha="right")
    axes.set(ylabel=f"{presentation.bar_title}, %", ylim=(0, 100))
    labels = [f" {short(name)}" for name in groups]
    axes.legend(bars, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
