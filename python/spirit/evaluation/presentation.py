"""How a task shows its results: in the terminal, in the report, and beside other runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from spirit.errors import counted
from spirit.evaluation.metrics import named
from spirit.evaluation.pairs import Pair
from spirit.evaluation.tables import Cell, Score, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Results = dict[str, Any]


@dataclass(frozen=True)
class Captioned:
    """A part of the report: a figure, a sentence on it, or both."""

    title: str
    caption: str = ""
    figure: Figure | None = None


@dataclass(frozen=True)
class Presentation:
    """Shows what `Task.results` gives, and needs no task for it: stored results run nobody's code.

    The methods that draw import matplotlib when they are called, since that is slow.

    Attributes:
        metrics: The title of each metric in the results' `by_video`.
        main_metric: The one that `spirit compare` tests by default.
        box_title: What `class_scores` gives for the box plot of several runs.
        bar_title: What it gives for their bar chart.
    """

    track: str
    metrics: Mapping[str, str]
    main_metric: str
    box_title: str = "AP per class"
    bar_title: str = "AP per class"

    def headline(self, results: Results) -> dict[str, float | None]:
        """Return the numbers of a paper's table, by their column's title."""
        return results["metrics"]

    def scored_classes(self, protocol: Mapping[str, Any]) -> str:
        return counted(protocol["classes_counted"], self.track)

    def tables(self, results: Results) -> list[Table]:
        rows = [
            score_row("Mean over videos", results["metrics"], self.metrics),
            *interval_rows(results["intervals"], self.metrics),
        ]
        return [Table("", ["%", *self.metrics], rows)]

    def class_table(self, results: Results) -> Table:
        rows = [
            [row["name"], Score(row["ap"]), row["frames"], row.get("train_frames", "")]
            for row in results["by_class"]
        ]
        return Table("By class", [self.track.title(), "AP", "Frames", "Training frames"], rows)

    def class_scores(self, results: Results, for_bars: bool) -> dict[str, float | None]:
        return {row["name"]: row["ap"] for row in results["by_class"]}

    def overview(self, results: Results, names: Sequence[str]) -> Captioned:
        """Return the report's figure over all videos."""
        return Captioned("Average precision", "A class's AP is taken over all frames together.")

    def timeline_key(self, names: Sequence[str]) -> Captioned:
        return Captioned(
            "Timelines",
            "Truth in orange above the score in blue, for each video's commonest classes. "
            "Unlabelled time is blank.",
        )

    def timeline(self, pair: Pair, names: Sequence[str]) -> Figure:
        from spirit.evaluation.figures import score_bands

        return score_bands(pair, pair.video.flags(self.track, len(names)), names)


def score_row(name: str, values: Mapping[str, Any], keys: Mapping[str, str]) -> list[Cell]:
    return [name, *(Score(named(values, key)) for key in keys)]


def interval_rows(intervals: Mapping[str, Any], keys: Mapping[str, str]) -> list[list[Cell]]:
    ends = [named(intervals, key) for key in keys]
    if not any(ends):
        return []
    return [
        [f"  95% interval, {word}", *(Score(pair and pair[side]) for pair in ends)]
        for side, word in enumerate(("from", "to"))
    ]
