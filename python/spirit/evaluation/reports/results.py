"""Results of any task, with the protocol that they were obtained under."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spirit.config.plugins.registries import TASKS
from spirit.config.schema import Config, Data
from spirit.config.stages import selects_by_validation
from spirit.data.records import Classes
from spirit.errors import InputError, counted, some
from spirit.evaluation import intervals
from spirit.evaluation.pairs import Pair
from spirit.evaluation.presentation import Presentation
from spirit.evaluation.presentation import Results as Results
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks import Task, task_named
from spirit.storage.files import hub_name
from spirit.storage.versions import package_versions

FORMAT, VERSION = "spirit-results", 1


@dataclass(frozen=True)
class Origin:
    """Which videos were scored, and how they were predicted.

    Attributes:
        selected_on: The videos whose score chose the model's epoch, scored here or not.
        overlap: Labelled frames without a prediction were allowed.
        doubts: Sentences on what had to be assumed of the files.
        notices: Those that the command gave and that bear on the score.
    """

    split: str
    official: bool
    mode: str  # online, offline or unknown
    not_scored: Sequence[str] = ()
    selected_on: Sequence[str] = ()
    overlap: bool = False
    doubts: Sequence[str] = ()
    notices: Sequence[str] = ()


def selecting_videos(config: Config, validation: Sequence[str]) -> Sequence[str]:
    """Return a run's validation videos, unless it kept its epochs by another rule."""
    return validation if selects_by_validation(config) else ()


def evaluate(
    pairs: Sequence[Pair],
    classes: Classes,
    task: Task,
    rules: Rules,
    origin: Origin,
    train_counts: Sequence[int] = (),
) -> Results:
    results = task.results(pairs, classes, rules, train_counts)
    notices = [*origin.notices, *(notice for pair in pairs for notice in pair.notices)]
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
        "notices": [notice for notice in dict.fromkeys(notices) if notice not in origin.doubts],
    }
    return {"format": FORMAT, "version": VERSION} | results | {"versions": package_versions()}


def _left_out(pairs: Sequence[Pair]) -> dict[str, Any]:
    return {
        "labelled_frames": sum(pair.labels_left_out for pair in pairs),
        "predicted_frames": sum(pair.predictions_left_out for pair in pairs),
        "labelled_by_video": {p.video.id: p.labels_left_out for p in pairs if p.labels_left_out},
    }


def names_of(run: Path, data: Data) -> Results:
    """Name what was scored, which is a run, a weights file or predictions, and on which dataset."""
    dataset = {"root": str(data.root) if data.root else None, "format": data.format}
    return {
        "run": f"hf://{name}" if (name := hub_name(run)) else str(run.resolve()),
        "dataset": dataset,
    }


def names_text(group: Sequence[Results]) -> str:
    """Name the runs and datasets of some results. Stored ones may have none."""
    runs = dict.fromkeys(results["run"] for results in group if results.get("run"))
    datasets = dict.fromkeys(
        "{root} ({format})".format(**results["dataset"])
        for results in group
        if "dataset" in results
    )
    lines = [("Run", runs), ("Dataset", datasets)]
    return "\n".join(f"{noun}: {some(names)}" for noun, names in lines if names)


def task_of(results: Results) -> str:
    return results["protocol"]["task"]


def presentation_of(results: Results) -> Presentation:
    if "metrics" in results:
        titles = {name: name for name in results["metrics"]}
        return Presentation(results["protocol"]["track"], titles, next(iter(titles)))
    if task_of(results) not in TASKS.built_in:
        raise InputError(f"{task_of(results)!r} is not one of the tasks {some(TASKS.built_in)}")
    return task_named(task_of(results)).presentation


def protocol_text(results: Results) -> str:
    protocol = results["protocol"]
    classes = presentation_of(results).scored_classes(protocol)
    videos = len(protocol["videos"])
    text = (
        f"Split: {protocol['split']} ({'official' if protocol['official'] else 'unofficial'}); "
        f"{counted(videos, 'video')}, {counted(protocol['frames'], 'frame')}; {classes}. "
        f"Protocol: {protocol['name']}; {protocol['averaging']}. Mode: {protocol['mode']}."
    )
    if ensemble := protocol.get("ensemble"):
        text += f" Ensemble: the mean {ensemble['average']} of {len(ensemble['members'])} models."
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
