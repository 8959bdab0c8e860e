"""How triplet results are shown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spirit.evaluation.presentation import (
    Captioned,
    Presentation,
    Results,
    interval_rows,
    score_row,
)
from spirit.evaluation.tables import Cell, Score, Table
from spirit.evaluation.tasks.triplets.metrics import F1_THRESHOLD, RARE_BELOW
from spirit.loader._labels import LEVELS


class TripletPresentation(Presentation):
    def __init__(self) -> None:
        metrics = {level: f"AP_{level.upper()}" for level in LEVELS}
        super().__init__("triplet", metrics, "ivt", "AP per triplet", "AP per verb")

    def headline(self, results: Results) -> dict[str, float | None]:
        hits = {f"Hit@{k}": value for k, value in results["hit"].items()}
        return {self.metrics[level]: value for level, value in results["ap"].items()} | hits

    def scored_classes(self, protocol: Mapping[str, Any]) -> str:
        nulls = "with nulls" if protocol["null_triplets"] else "no nulls"
        return f"{protocol['classes_counted']['ivt']} triplets, {nulls}"

    def tables(self, results: Results) -> list[Table]:
        keys = self.metrics
        rows = [score_row("AP", results["ap"], keys), *interval_rows(results["ap_interval"], keys)]
        if results["own_heads_ap"]:
            rows.append(
                score_row(
                    "AP of the model's own heads",
                    results["own_heads_ap"] | {"ivt": results["ap"]["ivt"]},
                    keys,
                )
            )
        rows.append(score_row("AP of pooled frames", results["pooled_ap"], keys))
        rows.append(score_row(f"F1 at {F1_THRESHOLD}", results["f1"], keys))
        others: list[list[Cell]] = [
            [f"Hit@{k}", Score(value)] for k, value in results["hit"].items()
        ]
        others.append(
            ["AP_IVT without null triplets", Score(results["ap_ivt_without_null_triplets"])]
        )
        for name, group in (results["by_frequency"] or {}).items():
            limit = f" (under {RARE_BELOW} training frames)" if name == "rare" else ""
            if group["classes"]:
                others.append(
                    [f"AP_IVT of {group['classes']} {name} triplets{limit}", Score(group["ap"])]
                )
        if phase := results.get("phase_head"):
            others.append(["Accuracy of the phase head", Score(phase["accuracy"])])
        return [Table("", ["%", *keys.values()], rows), Table("", ["", "%"], others)]

    def class_table(self, results: Results) -> Table:
        rows = [
            [
                row["name"],
                level.upper(),
                Score(row["ap"]),
                row["frames"],
                row.get("train_frames", ""),
            ]
            for level in ("ivt", *LEVELS[:-1])
            for row in results["by_class"][level]
            if row["frames"]
        ]
        return Table("By class", ["Class", "Level", "AP", "Frames", "Training frames"], rows)

    def class_scores(self, results: Results, for_bars: bool) -> dict[str, float | None]:
        """The paper's Fig. 6 has a box of triplets, and Fig. 7 a bar for each verb."""
        return {row["name"]: row["ap"] for row in results["by_class"]["v" if for_bars else "ivt"]}

    def overview(self, results: Results, names: Sequence[str]) -> Captioned:
        from spirit.evaluation.tasks.triplets.figures import ap_against_frequency

        return Captioned("AP against class frequency", figure=ap_against_frequency(results))
