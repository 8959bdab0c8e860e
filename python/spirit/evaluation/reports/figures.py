"""The figures of a run's training, and of several runs side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from spirit.evaluation.figures import short
from spirit.evaluation.metrics import mean
from spirit.evaluation.presentation import Results
from spirit.evaluation.reports.comparison import Groups
from spirit.evaluation.reports.results import presentation_of


def training_curves(log: Sequence[Mapping[str, Any]]) -> Figure:
    stages = defaultdict(list)
    for row in log:
        stages[row["stage"]].append(row)
    figure = Figure(figsize=(9, 2.6))
    loss, score = figure.subplots(1, 2)
    for k, (stage, rows) in enumerate(stages.items()):
        steps = [row for row in rows if "loss" in row]
        ends = [row for row in rows if row.get("val") is not None]
        loss.plot([r["epoch"] for r in steps], [r["loss"] for r in steps], f"C{k}", label=stage)
        score.plot([r["epoch"] for r in ends], [100 * r["val"] for r in ends], f"C{k}.-")
    loss.set(xlabel="Epoch", ylabel="Training loss", ylim=(0, None))
    score.set(xlabel="Epoch", ylabel="Validation score, %")
    score.set_visible(any(row.get("val") is not None for row in log))
    loss.legend(frameon=False)
    return figure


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
