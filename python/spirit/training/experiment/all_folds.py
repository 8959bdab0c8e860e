"""One report over a sweep's folds, in which each video is scored by the run that left it out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spirit.config.schema import Config
from spirit.config.sweeps import Variant, folder_name
from spirit.data.corpus import with_root
from spirit.data.recordings import open_labels
from spirit.data.records import Classes, Dataset, Video
from spirit.evaluation.predictions.alignment import align
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Rules
from spirit.evaluation.scoring import Origin, names_of
from spirit.evaluation.stored_results import (
    PREDICTIONS,
    run_results,
    with_other_outputs,
    write_results,
)
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks, slug
from spirit.models.card import read_card
from spirit.storage.runs.code import with_copied_code
from spirit.storage.runs.folder import Run
from spirit.training.experiment.results import score_tracks

PAPERS_RULES = Rules()


def report_over_folds(sweep: Run, variants: Sequence[Variant], rules: Rules = PAPERS_RULES) -> None:
    """Write `eval/test`, or one folder beside it for each setting that the sweep also varies."""
    groups = defaultdict(list)
    for variant in variants:
        if "data.fold" in variant.choices:
            others = {key: value for key, value in variant.choices.items() if key != "data.fold"}
            groups[folder_name(others)].append(variant)
    for name, members in groups.items():
        runs = [Run(sweep.folder / variant.folder) for variant in members]
        tested = [id for run in runs for id in run.about["split"]["lists"]["test"]]
        were_tested = all(run.about.get("evaluated") == "test" for run in runs)
        if len(runs) > 1 and were_tested and len(set(tested)) == len(tested):
            folder = sweep.evaluation((f"test-{name}" if name else "test") + rules.suffix)
            _write(sweep, folder, with_copied_code(members[0].config, runs[0].folder), runs, rules)


def _write(sweep: Run, folder: Path, config: Config, runs: Sequence[Run], rules: Rules) -> None:
    cards, data = [read_card(run.weights) for run in runs], with_root(config.data)
    counts = {
        "train_counts": _mean_counts([one.train_counts for one in cards]),
        "further_counts": {
            track: _mean_counts([one.counts_of(track) for one in cards])
            for track in cards[0].further
        },
    }
    card = cards[0].model_copy(update={"task": config.task, **counts})
    tracks = Tracks.named(card.task, card.further)
    dataset = open_labels(data, card.classes, tracks.names)
    folds = [run_results(run, "test", rules) for run in runs]
    origin = Origin(
        f"the test videos of all {len(runs)} folds of {data.split}",
        mode=folds[0]["protocol"]["mode"],
        names=names_of(sweep.folder, data),
    )
    by_track: dict[str, list[tuple[Video, Prediction]]] = defaultdict(list)
    for run, fold in zip(runs, folds, strict=True):
        origin, stored = origin.with_cautions_of(fold), run.evaluation("test" + rules.suffix)
        by_track[tracks.first.track] += _read(stored, fold, tracks.first, card.classes, dataset)
        for task in tracks.further:
            if results := fold.get("tracks", {}).get(task.track):
                own = stored / slug(task.track)
                by_track[task.track] += _read(own, results, task, card.classes, dataset)
    evaluation, *_ = score_tracks(card, by_track, rules.for_dataset(data), origin)
    evaluation.results["folds"] = folds
    write_results(folder, f"{sweep.about['name']}: all folds", evaluation)


def _mean_counts(by_fold: Sequence[Sequence[int]]) -> list[int]:
    """Average the folds' training frames per class, if every fold's weights have them."""
    return np.mean(by_fold, axis=0).round().astype(int).tolist() if all(by_fold) else []


def _read(
    folder: Path, results: Results, task: Task, classes: Classes, dataset: Dataset
) -> list[tuple[Video, Prediction]]:
    """Return the predictions that one fold's evaluation wrote, each with its labels."""
    path = folder / PREDICTIONS
    source = task.open_predictions(
        path if path.is_dir() else path.with_suffix(".json"), classes, None
    )
    found = []
    for video in dataset.require_videos(results["protocol"]["videos"]):
        prediction = with_other_outputs(folder, video.id, source.read(video.id))
        found.append(align(video, task.labelled, prediction, is_ours=True))
    return found
