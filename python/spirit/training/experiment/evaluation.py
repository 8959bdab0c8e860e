"""A model's evaluation on labelled videos, and the files that it leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.config.schema import CLIP_KEYS
from spirit.data.clock import Seconds
from spirit.data.corpus import Corpus, with_root
from spirit.data.records import Video
from spirit.data.splits import SEEN, Split
from spirit.errors import InputError, log
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.scores import Scores, best_classes
from spirit.evaluation.reports.report import write_report
from spirit.evaluation.reports.results import Origin, Results, evaluate, names_of, selecting_videos
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks, slug
from spirit.inference.clips import Levels
from spirit.inference.offline import live_scores, outputs_from_features, scores_of
from spirit.models.card import Card
from spirit.models.recogniser import Recogniser
from spirit.models.weights import load_model
from spirit.storage.files import write_json
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.training.objectives.sequence import extract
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
    if features is None or not model.card.streams:
        return {}
    return {"live": live_scores(model, features, machine.device)}


def predict_together(
    ensemble: Ensemble, corpus: Corpus, part: str, machine: Machine
) -> tuple[Card, list[Predicted]]:
    """Predict with one model after another, each on its own form of clip, and average them."""
    cards, members = [], []
    for weights in ensemble.weights:
        model = machine.device.load(load_model(weights))
        clip = {key: getattr(model.card, key) for key in CLIP_KEYS}
        data = corpus.config.data.model_copy(update=clip)
        sampled = corpus.under(corpus.config.model_copy(update={"data": data}))
        cards.append(model.card)
        members.append(list(predict_labelled(model, sampled, part, machine)))
        # Or it would share the card with the next.
        del model
    card = cards[0].model_copy(update={"online": all(card.online for card in cards)})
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
            exclusive = (
                tracks.first.level if level in ("clip", "live") else level
            ) in tracks.exclusive
            averaged[level] = ensemble.combine(rows, exclusive)
    return video, wanted, averaged


@dataclass(frozen=True)
class Evaluation:
    """The first track's pairs and results. `results["tracks"]` has those of `further`."""

    card: Card
    task: Task
    pairs: list[Pair]
    results: Results
    further: Sequence[Evaluation] = ()

    @classmethod
    def of(
        cls,
        card: Card,
        predicted: Sequence[Predicted],
        split: Split,
        part: str,
        rules: Rules,
        selecting: Sequence[str] = (),
        notices: Sequence[str] = (),
    ) -> Evaluation:
        tracks = Tracks.named(card.task, card.further)
        for video, _, _ in predicted:
            if not len(tracks.first.labelled(video).numbers):
                raise InputError(f"{video.label_file}: has no label to score {video.id} against")
        origin = Origin(
            f"{part} of {split.name}",
            split.official,
            "online" if card.online else "offline",
            selected_on=selecting,
            notices=notices,
        )
        further = [
            cls(card, task, pairs, evaluate(pairs, card.classes, task, Rules(), origin))
            for task in tracks.further
            if (pairs := _pairs(task, predicted, is_first=False))
        ]
        task, pairs = tracks.first, _pairs(tracks.first, predicted, is_first=True)
        results = evaluate(pairs, card.classes, task, rules, origin, card.train_counts)
        if tracks.further:
            scored = {other.task.track: other.results for other in further}
            results["tracks"] = dict.fromkeys(card.further) | scored
        return cls(card, task, pairs, results, further)

    def write(
        self,
        folder: Path,
        title: str,
        log_rows: Sequence[dict[str, Any]] = (),
        mistakes: Sequence[dict[str, Any]] = (),
    ) -> None:
        """Write predictions, results and the report, which shows `mistakes`."""
        card, task = self.card, self.task
        for other in self.further:
            other.write(folder / slug(other.task.track), f"{title}, {other.task.name}")
        names = task.class_names(card.classes)
        scores = {
            p.video.id: Scores(
                p.video.numbers, p.video.seconds, np.asarray(p.scores), card.label_fps
            )
            for p in self.pairs
        }
        task.write_predictions(folder / "predictions", scores, card.classes, card.online)
        write_json(folder / "results.json", self.results)
        write_report(
            folder / "report.html", title, self.results, self.pairs, names, log_rows, mistakes
        )
        log.info("Report: %s", folder / "report.html")


def _pairs(task: Task, predicted: Sequence[Predicted], is_first: bool) -> list[Pair]:
    """Meet a track's labels with its scores, in the videos that have any."""
    pairs = []
    for whole, seconds, levels in predicted:
        if len((video := task.labelled(whole)).numbers):
            labelled = np.searchsorted(seconds, video.seconds)
            heads = {level: rows[labelled] for level, rows in levels.items()}
            scores = heads.pop(task.level)
            best = best_classes(scores) if task.is_exclusive else None
            pairs.append(Pair(video, scores, best, heads if is_first else {}))
    return pairs


def evaluate_trained(run: Run, corpus: Corpus, machine: Machine) -> None:
    """End a run or an ensemble with its evaluation on the test videos, or else on validation."""
    part = next((part for part in ("test", "val") if corpus.split.lists[part]), None)
    for scored in (name for name in (SEEN, part) if name and corpus.split.lists.get(name)):
        ensemble = Ensemble.of([run.folder])
        card, predicted = predict_together(ensemble, corpus, scored, machine)
        if machine.processes.is_writer:
            selecting = selecting_videos(corpus.config, corpus.split.lists["val"])
            notices = corpus.notices(scored)
            evaluation = Evaluation.of(
                card, predicted, corpus.split, scored, Rules(), selecting, notices
            )
            evaluation.results["protocol"] |= run.repairs | ensemble.protocol
            evaluation.results.update(names_of(run.folder, with_root(corpus.config.data)))
            evaluation.write(run.evaluation(scored), f"{run.about['name']}: {scored}", run.log())
    machine.processes.once(lambda: run.update(finished=True, evaluated=part))
