"""How triplet results are shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spirit.errors import counted
from spirit.evaluation.reports.presentation import (
    Presentation,
    Results,
    Section,
    interval_rows,
    interval_words,
    percent,
    score_row,
    videos_words,
)
from spirit.evaluation.reports.tables import Cell, Score, Table
from spirit.evaluation.tasks.triplets.metrics import F1_THRESHOLD, HIT_RANKS, RARE_BELOW
from spirit.loader._labels import LEVELS

KINDS = {
    "ivt": "triplet",
    "i": "instrument",
    "v": "verb",
    "t": "target",
    "iv": "instrument and verb",
    "it": "instrument and target",
}
MEANINGS = {
    "AP_I": "The mean average precision (AP) of the instruments. An instrument's score is the "
    "highest among its triplets.",
    "AP_V": "The mean AP of the verbs.",
    "AP_T": "The mean AP of the targets.",
    "AP_IV": "The mean AP of the pairs of an instrument and a verb.",
    "AP_IT": "The mean AP of the pairs of an instrument and a target.",
    "AP_IVT": "The mean AP of the whole triplets. This is the main metric.",
    "AP of the model's own heads": "From its separate outputs for the parts and the pairs.",
    "AP of pooled frames": "All videos' frames are ranked together, and not within each video.",
    f"F1 at {F1_THRESHOLD}": "The harmonic mean of precision and recall, if a class counts as "
    f"predicted where its score is above {F1_THRESHOLD}.",
    **{
        f"Hit@{k}": f"How often a frame with a triplet has a true one among its {k} highest scores."
        for k in HIT_RANKS
    },
    "AP_IVT without null triplets": "A null triplet is an instrument in view that does nothing.",
    "AP_IVT of rare triplets": f"Those with under {RARE_BELOW} training frames.",
    "AP_IVT of frequent triplets": f"Those with at least {RARE_BELOW} training frames.",
}


class TripletPresentation(Presentation):
    def __init__(self) -> None:
        metrics = {level: f"AP_{level.upper()}" for level in LEVELS}
        super().__init__("triplet", metrics, "ivt", "AP per triplet", "AP per verb", MEANINGS)

    def headline(self, results: Results) -> dict[str, float | None]:
        hits = {f"Hit@{k}": value for k, value in results["hit"].items()}
        return {self.metrics[level]: value for level, value in results["ap"].items()} | hits

    def verdict(self, results: Results) -> list[str]:
        ap, interval = results["ap"], interval_words(results["ap_interval"]["ivt"])
        if ap["ivt"] is None:
            return [f"The labels of {videos_words(results)} show no triplet to score."]
        return [
            f"On {videos_words(results)}, the model recognises whole actions with a mean average "
            f"precision (AP_IVT) of {percent(ap['ivt'])}{interval}, where a perfect model would "
            f"get 100% and one that has learnt nothing {percent(results['chance_ap_ivt'])}.",
            f"For an action's parts it gets {percent(ap['i'])} on instruments, {percent(ap['v'])} "
            f"on verbs and {percent(ap['t'])} on targets.",
            f"In {percent(results['hit']['5'])} of the frames that show an action, a right one is "
            "among its five best guesses.",
        ]

    def rules_words(self, protocol: Mapping[str, Any]) -> str:
        triplets = counted(protocol["classes_counted"]["ivt"], "triplet")
        nulls = "Null triplets count" if protocol["null_triplets"] else "Null triplets are left out"
        whose = "the paper's" if protocol["name"] == "paper" else "the starter kit's"
        return f"The labels show {triplets}. {nulls}, and the protocol is {whose}."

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
            if group["classes"]:
                title = f"AP_IVT of {name} triplets ({group['classes']} of them)"
                others.append([title, Score(group["ap"])])
        return [Table("", ["%", *keys.values()], rows), Table("", ["", "%"], others)]

    def class_table(self, results: Results) -> Table:
        rows = [
            [
                row["name"],
                KINDS[level],
                Score(row["ap"]),
                row["frames"],
                row.get("train_frames", ""),
            ]
            for level in KINDS
            for row in results["by_class"][level]
            if row["frames"]
        ]
        return Table("By class", ["Class", "Kind", "AP", "Frames", "Training frames"], rows)

    def class_scores(self, results: Results, for_bars: bool) -> dict[str, float | None]:
        """The paper's Fig. 6 has a box of triplets, and Fig. 7 a bar for each verb."""
        return {row["name"]: row["ap"] for row in results["by_class"]["v" if for_bars else "ivt"]}

    def overview(self, results: Results) -> Section:
        from spirit.evaluation.tasks.triplets.figures import ap_against_frequency

        return Section(
            "AP against how often a triplet occurs",
            "Each point is a triplet. Those with few frames are usually the hardest to learn.",
            ap_against_frequency(results),
        )
