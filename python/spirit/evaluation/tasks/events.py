"""Events: any labels that may overlap, such as the tools in view, bleeding or out of body."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.records import Classes
from spirit.evaluation.intervals import score_interval
from spirit.evaluation.metrics import average_precision, centre_rows, mean, overall, plain
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.arrays import array_files
from spirit.evaluation.reports.presentation import (
    Presentation,
    Results,
    best_and_worst,
    interval_rows,
    percent,
    score_row,
    videos_words,
)
from spirit.evaluation.reports.tables import Table
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks.base import Task

# One video's truth and scores, each [frames, events].
Scored = tuple[NDArray[np.bool_], NDArray[Any]]
MEANINGS = {
    "All frames together": "The main score. False alarms count in videos without the event too.",
    "Constant scores": "What a model that has learnt nothing would score.",
    "Within videos": "Each event is scored within each video that shows it, and then averaged.",
}


def pooled_ap(videos: Sequence[Scored]) -> NDArray[np.floating]:
    """Return each event's AP over all frames, so that a false alarm counts in every video."""
    truth, scores = (np.concatenate(arrays) for arrays in zip(*videos, strict=True))
    return average_precision(truth, scores)


class EventPresentation(Presentation):
    def headline(self, results: Results) -> dict[str, float | None]:
        return {"mAP": results["map"], "mAP within videos": results["video_map"]}

    def tables(self, results: Results) -> list[Table]:
        rows = [
            score_row("All frames together", results, self.metrics),
            score_row("Constant scores", {"map": results["chance_map"]}, self.metrics),
            score_row("Within videos", {"map": results["video_map"]}, self.metrics),
            *interval_rows({"map": results["video_map_interval"]}, self.metrics),
        ]
        return [Table("", ["%", "mAP"], rows)]

    def verdict(self, results: Results) -> list[str]:
        return [
            f"On {videos_words(results)}, the model recognises events with a mean average "
            f"precision (mAP) of {percent(results['map'])}.",
            "A perfect model would get 100%, and one that has learnt nothing "
            f"{percent(results['chance_map'])}.",
            *best_and_worst(results["by_class"]),
        ]


class Events(Task):
    track = "event"
    presentation = EventPresentation(
        "event", {"map": "mAP"}, "map", "AP per event", "AP per event", MEANINGS
    )

    def validation_score(self, videos: Sequence[Scored]) -> float:
        return float(mean(pooled_ap(videos)))

    def results(
        self, pairs: Sequence[Pair], classes: Classes, rules: Rules, train_counts: Sequence[int]
    ) -> Results:
        videos = [(self.targets(p.video, classes, "event"), np.asarray(p.scores)) for p in pairs]
        ap = pooled_ap(videos)
        per_video = np.array([average_precision(*video) for video in videos])
        frames = np.sum([truth.sum(axis=0) for truth, _ in videos], axis=0)
        results = {
            "protocol": {
                "task": self.name,
                "name": "pooled",
                "averaging": "AP per class over all frames, then over the classes that occur",
                "classes_counted": (frames > 0).sum(),
            },
            "map": mean(ap),
            "chance_map": mean(frames[frames > 0] / sum(len(truth) for truth, _ in videos)),
            "video_map": overall(per_video),
            "video_map_interval": score_interval(per_video),
            "by_video": {p.video.id: {"map": mean(per_video[k])} for k, p in enumerate(pairs)},
            "by_centre": {
                centre: {"videos": len(rows), "map": mean(pooled_ap([videos[k] for k in rows]))}
                for centre, rows in centre_rows([pair.centre for pair in pairs]).items()
            },
            "by_class": self.class_rows(pairs, [s for _, s in videos], classes, train_counts),
        }
        return plain(results)

    def fits(self, path: Path, classes: Classes) -> bool:
        # Cholec80 has seven phases and seven tools. Arrays are then its phases, and JSON its tools.
        is_tied = len(self.class_names(classes)) == len(classes.phases)
        return super().fits(path, classes) and not (is_tied and array_files(path))
