"""Predicting a part of the split with a trained model, as `spirit predict` would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from spirit.data.corpus import Corpus
from spirit.data.labels.clock import Seconds
from spirit.data.records import Video
from spirit.data.splits import SEEN
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.clips import Levels
from spirit.inference.offline import live_scores, outputs_from_features, scores_of
from spirit.models.card import Card, joint_card
from spirit.models.recogniser import Recogniser
from spirit.models.weights import load_model
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.training.experiment.results import origin_of, score_model, write_evaluations
from spirit.training.recordings import recordings_to_encode
from spirit.training.runtime.machine import Machine

# A video, the seconds that were predicted, and their scores.
Predicted = tuple[Video, Seconds, Levels]


def predict_labelled(
    model: Recogniser, corpus: Corpus, part: str, machine: Machine
) -> Iterator[Predicted]:
    """Predict a part of the split, as `spirit predict` would."""
    device, cache = machine.device, machine.feature_cache(model)
    if corpus.dataset.features:
        from spirit.training.objectives.sequence import extract

        for video, seconds, features in extract(cache, corpus, part):
            scores = scores_of(model, outputs_from_features(model, features, device), device)
            yield video, seconds, scores | _live(model, features, machine)
        return
    recordings = recordings_to_encode(cache, corpus, part)
    # A model that gives features sees every second, as it would without labels.
    wanted = [r.samples(None if model.gives_feature else r.video.seconds) for r in recordings]
    for recording, samples, outputs in zip(recordings, wanted, cache.outputs(wanted), strict=True):
        live = _live(model, outputs.get("feature"), machine)
        yield recording.video, samples.seconds, scores_of(model, outputs, device) | live


def _live(model: Recogniser, features: NDArray[np.float32] | None, machine: Machine) -> Levels:
    """Score an offline model's past alone, if it can stream. Only the writer reports that."""
    streams = model.sequence is not None and model.sequence.streams
    if features is None or not (streams and machine.processes.is_writer):
        return {}
    return {"live": live_scores(model, features)}


def predict_together(
    ensemble: Ensemble, corpus: Corpus, part: str, machine: Machine
) -> tuple[Card, list[Predicted]]:
    """Predict with one model after another, each on its own form of clip, and average them."""
    cards, members = [], []
    for weights in ensemble.weights:
        model = machine.device.load(load_model(weights))

        cards.append(model.card)
        members.append(list(predict_labelled(model, corpus.for_model(model.card), part, machine)))
        # Or it would share the card with the next.
        del model
    card = joint_card(cards)
    tracks = Tracks.named(card.task, card.further)
    return card, [_averaged(ensemble, tracks, video) for video in zip(*members, strict=True)]


def _averaged(ensemble: Ensemble, tracks: Tracks, members: Sequence[Predicted]) -> Predicted:
    """Average one video's labelled seconds, at the levels that every member predicts."""
    video, _, levels = members[0]
    wanted, averaged = tracks.labelled(video).seconds, {}
    for level in levels:
        if all(level in scores for _, _, scores in members):
            rows = [
                scores[level][np.searchsorted(seconds, wanted)] for _, seconds, scores in members
            ]
            # `clip` and `live` are other predictions of the first track.
            predicts = tracks.first.level if level in ("clip", "live") else level
            exclusive = predicts in tracks.exclusive
            averaged[level] = ensemble.combine(rows, exclusive)
    return video, wanted, averaged


def evaluate_trained(run: Run, corpus: Corpus, machine: Machine) -> None:
    """End a run or an ensemble with its evaluation on the test videos, or else on validation."""
    part = next((part for part in ("test", "val") if corpus.split.lists[part]), None)
    for scored in (name for name in (SEEN, part) if name and corpus.split.lists.get(name)):
        ensemble = Ensemble.of([run.folder])
        card, predicted = predict_together(ensemble, corpus, scored, machine)
        if machine.processes.is_writer:
            origin = origin_of(run.folder, ensemble, corpus, scored)
            evaluations = score_model(
                card, predicted, Rules().for_dataset(corpus.config.data), origin
            )
            title = f"{run.about['name']}: {scored}"
            write_evaluations(run.evaluation(scored), title, evaluations, run.log())
    machine.processes.once(lambda: run.update(finished=True, evaluated=part))
