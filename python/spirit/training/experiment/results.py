"""Scoring what a trained model predicted. `train` and `eval` both end here. No torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spirit.data.corpus import Corpus, with_root
from spirit.data.labels.clock import Seconds
from spirit.data.records import Video
from spirit.errors import InputError, notify
from spirit.evaluation.metrics import Floats
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.rules import Rules
from spirit.evaluation.scoring import Evaluation, Origin, names_of, score_predictions
from spirit.evaluation.stored_results import write_predictions, write_results
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks, slug
from spirit.models.card import Card
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.storage.runs.lineage import lineage_of, seen_by


def origin_of(path: Path, ensemble: Ensemble, corpus: Corpus, part: str) -> Origin:
    """Describe the evaluation of a part of the split, and say if it is not held out.

    Args:
        path: The run, ensemble or weights file, as the user named it.
        ensemble: Its models.
    """
    run = Run(ensemble.weights[0].parent)
    notices = [
        f"{weights.name}: is from an earlier release and is not in its run, so it may have been "
        "trained on these videos"
        for weights in ensemble.weights
        if lineage_of(weights) is None
    ]
    origin = Origin(
        f"{part} of {corpus.split.name}",
        official=corpus.split.official,
        notices=[*map(notify, notices), *corpus.notices(part)],
        details=ensemble.protocol | (run.repairs if run.exists else {}),
        names=names_of(path, with_root(corpus.config.data)),
    )
    return origin.having_seen(seen_by(ensemble.weights, corpus, [part]), expected=part)


def score_model(
    card: Card,
    predicted: Sequence[tuple[Video, Seconds, Mapping[str, Floats]]],
    rules: Rules,
    origin: Origin,
) -> list[Evaluation]:
    """Score a model's first track, and then each further one that these videos have labels for.

    Args:
        predicted: Each video, the times that were predicted, and the scores of each output.
    """
    tracks = Tracks.named(card.task, card.further)
    origin = replace(origin, mode=card.mode_of(tracks.first.track))
    for video, _, _ in predicted:
        if not len(tracks.first.labelled(video).numbers):
            raise InputError(f"{video.label_file}: has no label to score {video.id} against")

    def prediction(task: Task, video: Video, seconds: Seconds, outputs: Any) -> Prediction:
        numbers = video.numbers[video.seconds.searchsorted(seconds)]
        others = {name: rows for name, rows in outputs.items() if tracks.task_at(name) is task}
        return Prediction(video.label_file, numbers, others.pop(task.level), other_outputs=others)

    by_track = {
        task.track: [
            (video, prediction(task, video, seconds, outputs))
            for video, seconds, outputs in predicted
            if len(task.labelled(video).numbers)
        ]
        for task in tracks.tasks
    }
    return score_tracks(card, by_track, rules, origin)


def score_tracks(
    card: Card,
    by_track: Mapping[str, Sequence[tuple[Video, Prediction]]],
    rules: Rules,
    origin: Origin,
) -> list[Evaluation]:
    """Score each track that has videos. The first's results hold the others', under `tracks`."""
    tracks = Tracks.named(card.task, card.further)

    def score(task: Task, mode: str) -> Evaluation:
        own = replace(origin, mode=mode, train_counts=card.counts_of(task.track))
        return score_predictions(by_track[task.track], card.classes, task, rules, own)

    first = score(tracks.first, origin.mode)
    further = [
        score(task, card.mode_of(task.track)) for task in tracks.further if by_track[task.track]
    ]
    if tracks.further:
        scored = {evaluation.task.track: evaluation.results for evaluation in further}
        first.results["tracks"] = dict.fromkeys(card.further) | scored
    return [first, *further]


def write_evaluations(
    folder: Path,
    title: str,
    evaluations: Sequence[Evaluation],
    training_log: Sequence[Mapping[str, Any]] = (),
    mistakes: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Write the predictions, results and report. Each further track gets a folder in `folder`."""
    first, *further = evaluations
    for evaluation in further:
        own = folder / slug(evaluation.task.track)
        write_predictions(own, evaluation)
        write_results(own, f"{title}, {evaluation.task.name}", evaluation)
    write_predictions(folder, first)
    write_results(folder, title, first, training_log, mistakes)
