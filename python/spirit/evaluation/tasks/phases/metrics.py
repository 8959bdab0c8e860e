"""Phase metrics: strict, or with relaxed boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spirit.data.records import Integers
from spirit.evaluation import metrics
from spirit.evaluation.intervals import score_interval
from spirit.evaluation.metrics import Flags, Floats, average_precision, mean, nested, overall
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.scores import best_classes
from spirit.evaluation.tasks.phases.segments import (
    OVERLAPS,
    edit_score,
    follows_gap,
    segments_found,
    segments_of,
)
from spirit.evaluation.tasks.phases.timing import Timing

PER_PHASE = ("precision", "recall", "jaccard", "f1", "map")
# The key in the results for each of a model's other outputs in `Pair.other_outputs`.
OTHER_OUTPUTS = {"clip": "clip_classifier", "live": "live"}


def relax(
    truth: Integers, predicted: Integers, times: Floats, gaps: Flags, tolerance: float
) -> Integers:
    """Correct the predictions that are only late or early at a change of phase.

    For `tolerance` seconds after a change the phase before it counts as right, and for as long
    before a change the phase after it does. A longer gap in the labels is no such change.
    """
    relaxed = predicted.copy()
    changes = np.flatnonzero(np.diff(truth)) + 1
    edges = [0, *changes, len(truth)]
    for start, change, stop in zip(edges, edges[1:], edges[2:], strict=False):
        if gaps[change] and times[change] - times[change - 1] > tolerance:
            continue
        before, after = truth[change - 1], truth[change]
        # Rounded, since 25 fps times are not exact in binary.
        offsets = (times[start:stop] - times[change]).round(6)
        nearby = predicted[start:stop]
        early = (offsets < 0) & (offsets >= -tolerance) & (nearby == after)
        late = (offsets >= 0) & (offsets < tolerance) & (nearby == before)
        relaxed[start:stop][early], relaxed[start:stop][late] = before, after
    return relaxed


@dataclass(frozen=True)
class Counts:
    """What the metrics are computed from, with a row for each video.

    Attributes:
        confusion: [videos, true, predicted], with a last column for no phase.
        was_found: [videos, C]: whether any frame that was predicted as the phase is right or
            forgiven.
        segments_found: [videos, overlaps]: how many true segments were found.
        segments: [videos]: how many true and predicted segments there are together.
        edit: [videos]: the edit score.
    """

    confusion: Integers
    was_found: Flags
    segments_found: Integers
    segments: Integers
    edit: Floats

    @classmethod
    def of(
        cls, pairs: Sequence[Pair], count: int, tolerance: float = 0, background: Sequence[int] = ()
    ) -> Counts:
        rows = []
        for pair in pairs:
            truth, predicted = pair.video.ids("phase"), np.asarray(pair.phases)
            gaps, relaxed = follows_gap(pair.video), predicted
            if tolerance:
                times = pair.video.numbers / float(pair.video.clock.rate)
                relaxed = relax(truth, predicted, times, gaps, tolerance)
            true_segments = segments_of(truth, gaps, background)
            predicted_segments = segments_of(predicted, gaps, background)
            row = (
                _confusion(truth, relaxed, count),
                np.isin(range(count), predicted[relaxed == truth]),
                segments_found(true_segments, predicted_segments),
                len(true_segments.phases) + len(predicted_segments.phases),
                edit_score(true_segments, predicted_segments),
            )
            rows.append(row)
        return cls(*map(np.array, zip(*rows, strict=True)))

    def pooled(self) -> Counts:
        """Take all videos as one, which has no order of segments and so no edit score."""
        return Counts(
            self.confusion.sum(axis=0, keepdims=True),
            self.was_found.max(axis=0, keepdims=True),
            self.segments_found.sum(axis=0, keepdims=True),
            self.segments.sum(keepdims=True),
            np.array([np.nan]),
        )

    def scores(self) -> dict[str, Floats]:
        """Return each metric but mAP, as [videos, C] or [videos, 1]."""
        hits = np.diagonal(self.confusion, axis1=1, axis2=2).astype(float)
        actual, predicted = self.confusion.sum(axis=2), self.confusion.sum(axis=1)[:, :-1]
        table = {"accuracy": (hits.sum(axis=1) / actual.sum(axis=1))[:, None]}
        table |= metrics.overlap_scores(hits, actual, predicted)
        # Forgiven frames alone would give a precision of 1 to a phase that was never found.
        for name in ("precision", "f1"):
            table[name] = np.where(self.was_found | np.isnan(table[name]), table[name], 0)
        table["edit"] = self.edit[:, None]
        segments = np.where(self.segments > 0, self.segments, np.nan)
        for overlap, found in zip(OVERLAPS, self.segments_found.T, strict=True):
            table[f"segment_f1.{overlap}"] = (2 * found / segments)[:, None]
        return table


def _confusion(truth: Integers, predicted: Integers, count: int) -> Integers:
    """Return [true, predicted]. A prediction of -1 lands in a last column, for no phase."""
    cells = truth * (count + 1) + predicted % (count + 1)
    return np.bincount(cells, minlength=count * (count + 1)).reshape(count, -1)


def _average_precision(pairs: Sequence[Pair], count: int) -> Floats:
    """Return [C] over the frames of these videos together, or NaN if they have no scores."""
    if any(pair.scores is None for pair in pairs):
        return np.full(count, np.nan)
    truth = np.concatenate([pair.video.ids("phase") for pair in pairs])
    scores = np.concatenate([np.asarray(pair.scores) for pair in pairs])
    return average_precision(truth[:, None] == np.arange(count), scores)


def _scores_by_video(pairs: Sequence[Pair], counts: Counts) -> dict[str, Floats]:
    count = counts.was_found.shape[1]
    return counts.scores() | {"map": np.array([_average_precision([p], count) for p in pairs])}


def _means(table: dict[str, Floats], rows: list[int] | slice = slice(None)) -> dict[str, Any]:
    return nested({name: overall(values[rows]) for name, values in table.items()})


def phase_results(
    pairs: Sequence[Pair],
    names: Sequence[str],
    *,
    tolerance: float = 0,
    background: Sequence[int] = (),
    train_counts: Sequence[int] = (),
    track: str = "phase",
) -> dict[str, Any]:
    """Score videos. The commonest phase is that of `train_counts`, or else of these videos."""
    count = len(names)
    counts = Counts.of(pairs, count, tolerance, background)
    table, timing = _scores_by_video(pairs, counts), Timing.of(pairs, count)
    confusion = counts.confusion.sum(axis=0)
    frames = confusion.sum(axis=1)
    is_predicted = np.isin(range(count), np.concatenate([np.asarray(p.phases) for p in pairs]))
    commonest = int(np.argmax(train_counts if any(train_counts) else frames))
    guesses = [Pair(p.video, None, np.full(len(p.video.numbers), commonest)) for p in pairs]

    def summary(rows: list[int] | slice) -> dict[str, Any]:
        return _means(table, rows) | timing.of_videos(rows)

    results = {
        "protocol": {
            "task": "phases",
            "name": f"relaxed by {tolerance:g} s" if tolerance else "strict",
            "tolerance_seconds": tolerance,
            "background": [names[id] for id in background],
            "averaging": f"per {track} within each video, then over videos, then over {track}s",
            "classes_counted": int((frames > 0).sum()),
        },
        **summary(slice(None)),
        "pooled": _means(
            counts.pooled().scores() | {"map": _average_precision(pairs, count)[None]}
        ),
        "interval": nested({name: score_interval(values) for name, values in table.items()}),
        "by_video": {pair.video.id: summary([k]) for k, pair in enumerate(pairs)},
        "by_centre": {
            centre: {"videos": len(rows)} | summary(rows)
            for centre, rows in metrics.centre_rows([pair.centre for pair in pairs]).items()
        },
        "by_class": [
            {"name": name, "frames": frames[k]}
            | {metric: mean(table[metric][:, k]) for metric in PER_PHASE}
            | timing.of_phase(k)
            for k, name in enumerate(names)
        ],
        "relative_duration_errors": timing.relative,
        "confusion": confusion[:, :-1],
        "no_phase": confusion[:, -1],
        "never_predicted": [names[k] for k in range(count) if frames[k] and not is_predicted[k]],
        "commonest_phase": {"name": names[commonest]}
        | _means(Counts.of(guesses, count, tolerance, background).scores()),
    }
    for output, key in OTHER_OUTPUTS.items():
        if all(output in pair.other_outputs for pair in pairs):
            scores = [pair.other_outputs[output] for pair in pairs]
            others = [Pair(p.video, s, best_classes(s)) for p, s in zip(pairs, scores, strict=True)]
            means = _means(
                _scores_by_video(others, Counts.of(others, count, tolerance, background))
            )
            results[key] = means | Timing.of(others, count).of_videos(slice(None))
    return metrics.plain(results)
