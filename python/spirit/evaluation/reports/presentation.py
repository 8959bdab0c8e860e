"""How a task shows its results: in the terminal, in the report, and beside other runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from spirit.errors import counted
from spirit.evaluation.metrics import named
from spirit.evaluation.pairs import Pair
from spirit.evaluation.reports.tables import Cell, Score, Table
from spirit.evaluation.reports.timelines import Timeline, score_bands

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Results = dict[str, Any]

AP_MEANING = (
    "Average precision: how well the scores rank the frames that show a class above those that do "
    "not. A perfect ranking gets 100, and a guess gets about the share of frames that show it."
)
# What the titles mean that any task's tables may have.
COMMON_MEANINGS = {
    "Mean over videos": "Each video is scored alone, and then counts equally, however long it is.",
    "95% interval, from": "The range in which this model's score would probably lie on many more "
    "videos like these.",
    "AP": AP_MEANING,
    "mAP": f"The mean over the classes of their AP. {AP_MEANING}",
    "Mode": "Online predictions use only the past. Offline ones may use the whole recording.",
    "Seen": "The score on new cases from the centres that the model was trained on.",
    "Unseen": "The score on a centre that it was not trained on.",
    "Gap": "What the model loses at a new centre: Seen minus Unseen.",
    "accuracy": "The share of frames whose class was predicted correctly.",
}


@dataclass(frozen=True)
class Section:
    """A part of the report, with a figure or a matrix that is shaded by its values."""

    title: str
    caption: str
    figure: Figure | None = None
    matrix: Table | None = None


@dataclass(frozen=True)
class Presentation:
    """Turns what `Task.results` gives into tables, sentences and figures.

    It is separate from the task, so that showing stored results never runs a user's code.

    Attributes:
        metrics: The title of each metric in the results' `by_video`.
        main_metric: The one that `spirit compare` tests by default.
        box_title: What `class_scores` gives for the box plot of several runs.
        bar_title: What it gives for their bar chart.
        meanings: A sentence on each title of a row or a column, which the report puts beside it.
    """

    track: str
    metrics: Mapping[str, str]
    main_metric: str
    box_title: str = "AP per class"
    bar_title: str = "AP per class"
    meanings: Mapping[str, str] = field(default_factory=dict)

    def headline(self, results: Results) -> dict[str, float | None]:
        """Return the numbers of a paper's table, by their column's title."""
        return results["metrics"]

    def headline_over_folds(self, folds: Sequence[Results]) -> dict[str, float | None]:
        """Return those numbers of the headline that cannot be averaged over folds."""
        return {}

    def verdict(self, results: Results) -> list[str]:
        """Say in two or three plain sentences how good the model is."""
        name, score = next(iter(results["metrics"].items()))
        interval = interval_words(results["intervals"][name])
        return [
            f"On {videos_words(results)}, the model's {name} is {percent(score)}{interval}.",
            *best_and_worst(results["by_class"]),
        ]

    def rules_words(self, protocol: Mapping[str, Any]) -> str:
        """Say which classes count, and under which rules."""
        classes = protocol["classes_counted"]
        return f"The labels show {classes} {'class' if classes == 1 else 'classes'}."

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

    def overview(self, results: Results) -> Section | None:
        """Return the report's figure over all videos, if the task has one."""
        return None

    def timeline(self, pair: Pair, names: Sequence[str]) -> Timeline:
        return score_bands(pair, pair.video.flags(self.track, len(names)), names)


def score_row(name: str, values: Mapping[str, Any], keys: Mapping[str, str]) -> list[Cell]:
    return [name, *(Score(named(values, key)) for key in keys)]


def interval_rows(intervals: Mapping[str, Any], keys: Mapping[str, str]) -> list[list[Cell]]:
    ends = [named(intervals, key) for key in keys]
    if not any(ends):
        return []
    return [
        [f"  95% interval, {word}", *(Score(pair[side] if pair else None) for pair in ends)]
        for side, word in enumerate(("from", "to"))
    ]


def percent(score: float | None) -> str:
    return "undefined" if score is None else f"{Score(score)}%"


def videos_words(results: Results) -> str:
    return counted(len(results["protocol"]["videos"]), "video")


def interval_words(ends: Sequence[float] | None) -> str:
    return f" (95% interval {Score(ends[0])} to {Score(ends[1])})" if ends else ""


def best_and_worst(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Name the classes with the highest and the lowest AP, if they differ."""
    scored = sorted((row["ap"], row["name"]) for row in rows if row["ap"] is not None)
    if not scored or scored[0][0] == scored[-1][0]:
        return []
    (low, worst), (high, best) = scored[0], scored[-1]
    return [
        f'It recognises "{best}" best, with an average precision of {percent(high)}, and '
        f'"{worst}" worst, with {percent(low)}.'
    ]
