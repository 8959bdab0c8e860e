"""How phase results are shown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from spirit.evaluation.metrics import named
from spirit.evaluation.pairs import Pair
from spirit.evaluation.presentation import (
    Captioned,
    Presentation,
    Results,
    interval_rows,
    score_row,
)
from spirit.evaluation.tables import Cell, Score, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


PHASE_TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "jaccard": "Jaccard",
    "f1": "F1",
    "map": "mAP",
    "edit": "Edit",
    "segment_f1.10": "F1@10",
    "segment_f1.25": "F1@25",
    "segment_f1.50": "F1@50",
    "duration_error": "Duration error",
}


def _timing_table(results: Results) -> Table:
    def seconds(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.3g}" if value < 1000 else f"{value:.0f}"

    rows: list[list[Cell]] = [
        [
            row["name"],
            *(
                Score(row[key])
                for key in ("duration_error", "mean_duration_error", "duration_bias")
            ),
            *(seconds(row[key]) for key in ("start_error", "end_error")),
            f"{row['missed']} of {row['videos']}",
        ]
        for row in results["by_class"]
        if row["videos"]
    ]
    header = ["Phase", "Duration, median %", "Mean %", "Bias %", "Start, s", "End, s", "Missed"]
    return Table("Errors of each phase's duration and boundaries, over videos", header, rows)


class PhasePresentation(Presentation):
    def __init__(self) -> None:
        super().__init__("phase", PHASE_TITLES, "accuracy", "F1 per phase", "F1 per phase")

    def headline(self, results: Results) -> dict[str, float | None]:
        return {title: named(results, key) for key, title in self.metrics.items()}

    def scored_classes(self, protocol: Mapping[str, Any]) -> str:
        return f"{protocol['classes_counted']} phases"

    def tables(self, results: Results) -> list[Table]:
        keys = self.metrics
        rows = [
            score_row("Mean over videos", results, keys),
            *interval_rows(results["interval"], keys),
        ]
        rows.append(score_row("Pooled frames", results["pooled"], keys))
        if live := results.get("live"):
            rows.append(score_row("Live, from the past alone", live, keys))
        if clip := results.get("clip_classifier"):
            rows.append(score_row("Clip classifier alone", clip, keys))
        if commonest := results.get("commonest_phase"):
            rows.append(score_row("Always the commonest phase", commonest, keys))
        tables = [Table("", ["%", *keys.values()], rows)]
        return [*tables, _timing_table(results)] if "boundary_error" in results else tables

    def class_table(self, results: Results) -> Table:
        keys = {key: title for key, title in self.metrics.items() if key in results["by_class"][0]}
        rows = [[*score_row(row["name"], row, keys), row["frames"]] for row in results["by_class"]]
        return Table("By phase", ["Phase", *keys.values(), "Frames"], rows)

    def class_scores(self, results: Results, for_bars: bool) -> dict[str, float | None]:
        return {row["name"]: row["f1"] for row in results["by_class"]}

    def overview(self, results: Results, names: Sequence[str]) -> Captioned:
        from spirit.evaluation.tasks.phases.figures import confusion_matrix

        figure = confusion_matrix(results, names)
        return Captioned("Confusion", "Percent of each true phase's frames.", figure)

    def timeline_key(self, names: Sequence[str]) -> Captioned:
        from spirit.evaluation.tasks.phases.figures import phase_legend

        return Captioned("Timelines", figure=phase_legend(names))

    def timeline(self, pair: Pair, names: Sequence[str]) -> Figure:
        from spirit.evaluation.tasks.phases.figures import phase_ribbons

        return phase_ribbons(pair, names)
