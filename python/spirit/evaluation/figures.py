"""The figures of reports and tables. No user's name is ever read as mathematics."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from spirit.evaluation.comparison import Groups
from spirit.evaluation.fonts import drawable, families_for
from spirit.evaluation.metrics import mean
from spirit.evaluation.pairs import Pair
from spirit.evaluation.results import Results, presentation_of
from spirit.evaluation.triplets import RARE_BELOW
from spirit.predictions.scores import label_lengths

BLUE, ORANGE = "#1f6fb2", "#e07b1a"
TIMELINE_CLASSES = 20
TIMELINE_COLUMNS = 1000


def style(texts: Iterable[str]) -> Any:
    """Return the context in which to make and render figures that show `texts`."""
    settings: Any = {
        "font.size": 9,
        "font.family": families_for(texts),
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


def _short(name: str) -> str:
    return name if len(name) <= 48 else f"{name[:47]}…"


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


def ap_against_frequency(results: Results) -> Figure:
    rows = [row for row in results["by_class"]["ivt"] if row["ap"] is not None]
    key = "train_frames" if results["by_frequency"] else "frames"
    figure = Figure(figsize=(9, 2.8))
    axes = figure.subplots()
    counts = [row[key] for row in rows]
    axes.scatter(counts, [100 * row["ap"] for row in rows], color=BLUE, alpha=0.7, clip_on=False)
    label = "Training frames" if results["by_frequency"] else "Scored frames"
    axes.set_xscale("symlog", linthresh=10)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel=f"{label} of the triplet", ylabel="AP, %", ylim=(0, 100))
    axes.set_xlim(0, 2 * max([RARE_BELOW, *counts]))
    if results["by_frequency"]:
        axes.axvline(RARE_BELOW, color="grey", linestyle=":")
        axes.text(RARE_BELOW, 3, "rare ", ha="right", color="grey")
    return figure


def _columns(pair: Pair, values: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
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
    (top, minutes), (low, _) = (_columns(pair, v[:, shown].astype(float)) for v in (truth, scores))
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
    axes.set_yticks(range(len(shown)), [_short(names[k]) for k in shown], fontsize=8)
    axes.set_xlabel("Minutes")
    return figure


def _phase_colours(count: int) -> list[Any]:
    palette = matplotlib.colormaps["tab10" if count <= 10 else "tab20" if count <= 20 else "turbo"]
    return [palette(k if count <= 20 else k / count) for k in range(count)]


def phase_ribbons(pair: Pair, names: Sequence[str]) -> Figure:
    figure = Figure(figsize=(9, 0.8))
    axes = figure.subplots()
    colours = _phase_colours(len(names))
    ribbons = []
    for ids in (pair.video.ids("phase"), np.asarray(pair.phases)):
        shares, minutes = _columns(pair, ids[:, None] == np.arange(len(names)))
        ribbons.append(np.where(np.isnan(shares[0]), np.nan, shares.argmax(axis=0)))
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
    patches = [Patch(color=colour) for colour in _phase_colours(len(names))]
    figure.legend(patches, [f" {_short(n)}" for n in names], loc="center", ncols=4, frameon=False)
    return figure


def confusion_matrix(results: Results, names: Sequence[str]) -> Figure:
    counts = np.array(results["confusion"])
    names = [_short(name) for name in names]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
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
    axes.set_xticks(range(1, len(groups) + 1), map(_short, groups), rotation=30, ha="right")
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
    axes.set_xticks(range(len(names)), map(_short, drawable(names)), rotation=30, ha="right")
    axes.set(ylabel=f"{presentation.bar_title}, %", ylim=(0, 100))
    labels = [f" {_short(name)}" for name in groups]
    axes.legend(bars, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
