"""Results of either task, with the protocol that they were obtained under."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spirit.config.schema import Config
from spirit.datasets.records import Classes
from spirit.errors import InputError, counted
from spirit.evaluation import intervals
from spirit.evaluation.pairs import Pair
from spirit.evaluation.phases import phase_results
from spirit.evaluation.triplets import triplet_results
from spirit.versions import package_versions

FORMAT, VERSION = "spirit-results", 1
Results = dict[str, Any]


@dataclass(frozen=True)
class Rules:
    """The choices of protocol that a user can make."""

    nulls: bool = True
    starter_kit: bool = False
    tolerance: float = 0

    def check(self, task: str) -> None:
        if task == "triplets" and self.tolerance:
            raise InputError("--relaxed is for phases, and these are triplets")
        if task == "phases" and (self.starter_kit or not self.nulls):
            raise InputError("--protocol and --no-nulls are for triplets, and these are phases")

    @property
    def suffix(self) -> str:
        """Keeps evaluations under different rules apart."""
        parts = {
            "-starter-kit": self.starter_kit,
            "-no-nulls": not self.nulls,
            f"-relaxed-{self.tolerance:g}": self.tolerance > 0,
        }
        return "".join(part for part, chosen in parts.items() if chosen)


@dataclass(frozen=True)
class Origin:
    """Which videos were scored, and how they were predicted.

    Attributes:
        selected_on: The videos whose score chose the model's epoch, scored here or not.
        overlap: Labelled frames without a prediction were allowed.
        doubts: Sentences on what had to be assumed of the files.
    """

    split: str
    official: bool
    mode: str  # online, offline or unknown
    not_scored: Sequence[str] = ()
    selected_on: Sequence[str] = ()
    overlap: bool = False
    doubts: Sequence[str] = ()


def selecting_videos(config: Config, validation: Sequence[str]) -> Sequence[str]:
    """Return a run's validation videos, unless it kept its epochs by another rule."""
    by_validation = "val" in (config.train.select, config.sequence.select)
    return validation if by_validation and config.adapt.method != "none" else ()


def evaluate(
    pairs: Sequence[Pair],
    classes: Classes,
    task: str,
    rules: Rules,
    origin: Origin,
    train_counts: Sequence[int] = (),
) -> Results:
    if task == "triplets" and classes.ontology:
        results = triplet_results(
            pairs,
            classes.ontology,
            nulls=rules.nulls,
            starter_kit=rules.starter_kit,
            train_counts=train_counts,
        )
    else:
        results = phase_results(
            pairs, classes.phases, tolerance=rules.tolerance, train_counts=train_counts
        )
    results["protocol"] |= {
        "split": origin.split,
        "official": origin.official,
        "mode": origin.mode,
        "videos": [pair.video.id for pair in pairs],
        "frames": sum(len(pair.video.numbers) for pair in pairs),
        "not_scored": list(origin.not_scored),
        "selected_on": [pair.video.id for pair in pairs if pair.video.id in origin.selected_on],
        "left_out": _left_out(pairs) if origin.overlap else None,
        "interval": intervals.METHOD,
        "doubts": list(origin.doubts),
    }
    return {"format": FORMAT, "version": VERSION} | results | {"versions": package_versions()}


def _left_out(pairs: Sequence[Pair]) -> dict[str, Any]:
    return {
        "labelled_frames": sum(pair.labels_left_out for pair in pairs),
        "predicted_frames": sum(pair.predictions_left_out for pair in pairs),
        "labelled_by_video": {p.video.id: p.labels_left_out for p in pairs if p.labels_left_out},
    }


def task_of(results: Results) -> str:
    return results["protocol"]["task"]


def headline(results: Results) -> dict[str, float | None]:
    """Return the numbers of a paper's table, by their column's title."""
    if task_of(results) == "triplets":
        hits = {f"Hit@{k}": value for k, value in results["hit"].items()}
        return {f"AP_{level.upper()}": value for level, value in results["ap"].items()} | hits
    return {title: results[key] for key, title in PHASE_TITLES.items()}


def protocol_text(results: Results) -> str:
    protocol = results["protocol"]
    scored = protocol["classes_counted"]
    classes = f"{scored} phases"
    if task_of(results) == "triplets":
        classes = f"{scored['ivt']} triplets, {'with' if protocol['null_triplets'] else 'no'} nulls"
    videos = len(protocol["videos"])
    text = (
        f"Split: {protocol['split']} ({'official' if protocol['official'] else 'unofficial'}); "
        f"{counted(videos, 'video')}, {counted(protocol['frames'], 'frame')}; {classes}. "
        f"Protocol: {protocol['name']}; {protocol['averaging']}. Mode: {protocol['mode']}."
    )
    if left_out := protocol.get("left_out"):
        text += (
            f" Overlap only: {counted(left_out['labelled_frames'], 'labelled frame')} and "
            f"{counted(left_out['predicted_frames'], 'predicted frame')} left out."
        )
    if "interval" in protocol and videos < intervals.MIN_VIDEOS:
        text += f" No interval: that takes {intervals.MIN_VIDEOS} videos."
    elif "interval" in protocol:
        text += " Intervals are for these classes, on other videos like these."
    return text


PHASE_TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "jaccard": "Jaccard",
    "f1": "F1",
    "map": "mAP",
    "edit": "Edit",
}
