"""The figure of a report on triplets."""

from __future__ import annotations

from matplotlib.figure import Figure

from spirit.evaluation.reports.palette import BLUE
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.tasks.triplets.metrics import RARE_BELOW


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
