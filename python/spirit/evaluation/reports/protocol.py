"""What was scored and how, in sentences. They are made from the results alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spirit.config.plugins.registries import TASKS
from spirit.errors import InputError, counted, some
from spirit.evaluation import intervals
from spirit.evaluation.reports.presentation import Presentation, Results
from spirit.evaluation.tasks import task_named

_PARTS = {
    "train": "training video",
    "val": "validation video",
    "test": "test video",
    "seen": "held-out video",
}
MODES = {
    "online": "The predictions are online: each one uses only the frames up to its own time.",
    "offline": "The predictions are offline: each one may use the whole recording.",
    "unknown": "The predictions do not say whether they are online or offline.",
}


def task_of(results: Results) -> str:
    return results["protocol"]["task"]


def presentation_of(results: Results) -> Presentation:
    if "metrics" in results:
        titles = {name: name for name in results["metrics"]}
        return Presentation(results["protocol"]["track"], titles, next(iter(titles)))
    if task_of(results) not in TASKS.built_in:
        raise InputError(f"{task_of(results)!r} is not one of the tasks {some(TASKS.built_in)}")
    return task_named(task_of(results)).presentation


def names_text(group: Sequence[Results]) -> str:
    """Name the runs and datasets of some results. Stored ones may have none."""
    runs = dict.fromkeys(results["run"] for results in group if results.get("run"))
    datasets = dict.fromkeys(
        "{root} ({format})".format(**results["dataset"])
        for results in group
        if results.get("dataset")
    )
    lines = [("Run", runs), ("Dataset", datasets)]
    return "\n".join(f"{noun}: {some(names)}" for noun, names in lines if names)


def protocol_lines(results: Results) -> list[str]:
    """Say which videos were scored, under which rules, and what the model could see."""
    protocol = results["protocol"]
    videos = f"{_videos_words(protocol)} ({counted(protocol['frames'], 'frame')})."
    is_benchmark = (results.get("dataset") or {}).get("format", "table") != "table"
    if is_benchmark and not protocol["official"]:
        videos += " These are not a benchmark's published test videos."
    lines = [
        videos,
        presentation_of(results).rules_words(protocol),
        f"Scores are averaged in this order: {protocol['averaging']}.",
        MODES.get(protocol["mode"], MODES["unknown"]),
    ]
    if ensemble := protocol.get("ensemble"):
        members = len(ensemble["members"])
        lines.append(f"They are the mean {ensemble['average']} of an ensemble of {members} models.")
    if left_out := protocol.get("left_out"):
        lines.append(
            "Only the frames with both a label and a prediction count, which leaves out "
            f"{counted(left_out['labelled_frames'], 'labelled frame')} and "
            f"{counted(left_out['predicted_frames'], 'predicted frame')}."
        )
    if "interval" in protocol and len(protocol["videos"]) < intervals.MIN_VIDEOS:
        lines.append(f"There is no 95% interval, since that needs {intervals.MIN_VIDEOS} videos.")
    elif "interval" in protocol:
        lines.append("An interval holds for this model and these classes, on videos like these.")
    return lines


def _videos_words(protocol: Mapping[str, Any]) -> str:
    """Put a split's stored name into words. A run's is "PART of NAME", as in "test of listed"."""
    count, split = len(protocol["videos"]), protocol["split"]
    part, _, name = split.partition(" of ")
    verb = "Scored" if part in ("train", "val") else "Tested"
    # What follows a comma says what was changed, as in "listed, without video07".
    kind, comma, changes = (name if part in _PARTS else split).partition(", ")
    if kind == "listed":
        key = f"data.{part}" if part in _PARTS else "data.test"
        return f"{verb} on the {counted(count, 'video')} in {key}{comma}{changes}"
    if kind == "all videos":
        return f"{verb} on the dataset's {counted(count, 'video')}{comma}{changes}"
    if kind == "the predicted videos":
        return f"Tested on the predictions for {counted(count, 'video')}{comma}{changes}"
    if part not in _PARTS:
        return f"Tested on {counted(count, 'video')}: {split}"
    videos = f"{verb} on the {counted(count, _PARTS[part])}"
    if part == "seen":
        return f'{videos} from the groups that the model was trained on, in the split "{name}"'
    return f'{videos} of the {"official split" if protocol["official"] else "split"} "{name}"'
