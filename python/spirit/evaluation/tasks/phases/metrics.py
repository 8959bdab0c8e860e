"""Phase metrics: strict, or with relaxed boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spirit.data.course import stretches_of
from spirit.data.records import Integers
from spirit.evaluation import metrics
from spirit.evaluation.intervals import score_interval
from spirit.evaluation.metrics import Flags, Floats, average_precision, mean, nested, overall
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.scores import best_classes
from spirit.evaluation.tasks.phases.timing import Timing

PER_PHASE = ("precision", "recall", "jaccard", "f1")
# The least intersection over union, in percent, at which a predicted segment is right.
SEGMENT_OVERLAPS = (10, 25, 50)


def relax(truth: Integers, predicted: Integers, times: Floats, tolerance: float) -> Integers:
    """Correct the predictions that are only late or early at a change of phase.

    For `tolerance` seconds after a change the phase before it counts as right, and for as long
    before a change the phase after it does.
    """
    relaxed = predicted.copy()
    changes = np.flatnonzero(np.diff(truth)) + 1
    edges = [0, *changes, len(truth)]
    for start, change, stop in zip(edges, edges[1:], edges[2:], strict=False):
        before, after = truth[change - 1], truth[change]
        # Rounded, since 25 fps times are not exact in binary.
        offsets = (times[start:stop] - times[change]).round(6)
        said = predicted[start:stop]
        early = (offsets < 0) & (offsets >= -tolerance) & (said == after)
        late = (offsets >= 0) & (offsets < tolerance) & (said == before)
        relaxed[start:stop][early], relaxed[start:stop][late] = before, after
    return relaxed


def segment_f1(truth: Integers, predicted: Integers) -> Floats:
    """Return the F1 of segments at each of `SEGMENT_OVERLAPS` (Lea et al., 2017).

    A predicted segment points to the true one of its phase that it overlaps best. Each true
    segment is found once, and any other that points to it is a false alarm.
    """
    phases, starts, ends = stretches_of(truth)
    said = list(zip(*stretches_of(predicted), strict=True))
    found = np.zeros((len(phases), len(SEGMENT_OVERLAPS)), bool)
    for phase, start, end in said:
        met = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
        shared = np.minimum(ends[met], end) - np.maximum(starts[met], start)
        union = np.maximum(ends[met], end) - np.minimum(starts[met], start)
        overlaps = np.where(phases[met] == phase, shared / union, 0)
        found[met.start + overlaps.argmax()] |= overlaps.max() >= np.divide(SEGMENT_OVERLAPS, 100)
    return 2 * found.sum(axis=0) / (len(phases) + len(said))


def edit_score(truth: Integers, predicted: Integers) -> float:
    """Return 1 - the Levenshtein distance between the orders of segments, over the longer's."""
    short, long = sorted((stretches_of(ids)[0] for ids in (truth, predicted)), key=len)
    row = steps = np.arange(len(long) + 1)
    for k, phase in enumerate(short, 1):
        row = np.append(k, np.minimum(row[1:] + 1, row[:-1] + (long != phase)))
        row = np.minimum.accumulate(row - steps) + steps
    return 1 - row[-1] / len(long)


def _from_confusion(confusion: Integers, found: Flags) -> dict[str, Floats]:
    hits = np.diagonal(confusion, axis1=-2, axis2=-1).astype(float)
    scores = metrics.overlap_scores(hits, confusion.sum(axis=-1), confusion.sum(axis=-2)[..., :-1])
    # Forgiven frames alone would give a precision of 1 to a phase that was never found.
    for metric in ("precision", "f1"):
        scores[metric] = np.where(found | np.isnan(scores[metric]), scores[metric], 0)
    return scores


def _confusion(truth: Integers, predicted: Integers, count: int) -> Integers:
    """Return [true, predicted], with a last column for no phase."""
    cells = truth * (count + 1) + predicted % (count + 1)
    return np.bincount(cells, minlength=count * (count + 1)).reshape(count, -1)


def video_scores(
    pairs: Sequence[Pair], count: int, tolerance: float = 0
) -> tuple[dict[str, Floats], Integers, Flags]:
    """Score each video's predicted phases.

    Returns:
        Each metric as [videos, phases] or [videos, 1]; the confusion of all frames; and [phases],
        whether any frame that was predicted as the phase is right or forgiven.
    """
    confusions, edits, segment_scores, found = [], [], [], []
    for pair in pairs:
        truth, predicted = pair.video.ids("phase"), np.asarray(pair.phases)
        edits.append([edit_score(truth, predicted)])
        segment_scores.append(segment_f1(truth, predicted))
        relaxed = predicted
        if tolerance:
            times = pair.video.numbers / float(pair.video.clock.rate)
            relaxed = relax(truth, predicted, times, tolerance)
        found.append(np.isin(range(count), predicted[relaxed == truth]))
        confusions.append(_confusion(truth, relaxed, count))
    confusion = np.array(confusions)
    accuracy = np.trace(confusion, axis1=1, axis2=2) / confusion.sum(axis=(1, 2))
    per_phase = _from_confusion(confusion, np.array(found))
    table = {"accuracy": accuracy[:, None], **per_phase, "edit": np.array(edits)}
    for overlap, scores in zip(SEGMENT_OVERLAPS, np.transpose(segment_scores), strict=True):
        table[f"segment_f1.{overlap}"] = scores[:, None]
    return table, confusion.sum(axis=0), np.any(found, axis=0)


def _commonest_phase(
    pairs: Sequence[Pair], names: Sequence[str], frames: Sequence[int], tolerance: float
) -> dict[str, Any]:
    """Score the guess that every frame shows the phase with the most `frames`."""
    phase = int(np.argmax(frames))
    guesses = [Pair(pair.video, None, np.full(len(pair.video.numbers), phase)) for pair in pairs]
    table, _, _ = video_scores(guesses, len(names), tolerance)
    return {"name": names[phase]} | nested({key: overall(values) for key, values in table.items()})


def phase_results(
    pairs: Sequence[Pair],
    names: Sequence[str],
    *,
    tolerance: float = 0,
    train_counts: Sequence[int] = (),
) -> dict[str, Any]:
    """Score videos. The commonest phase is that of `train_counts`, or else of these videos."""
    count = len(names)
    table, total, found = video_scores(pairs, count, tolerance)
    predicted = np.isin(range(count), np.concatenate([np.asarray(p.phases) for p in pairs]))
    timing = Timing.of(pairs, count)
    frames = total.sum(axis=1)
    pooled = {"accuracy": np.trace(total) / total.sum(), "map": None}
    pooled |= {name: mean(values) for name, values in _from_confusion(total, found).items()}
    table["map"] = np.full((len(pairs), count), np.nan)
    if all(pair.scores is not None for pair in pairs):
        hot = [pair.video.ids("phase")[:, None] == np.arange(count) for pair in pairs]
        scores = [np.asarray(pair.scores) for pair in pairs]
        table["map"] = np.array(list(map(average_precision, hot, scores)))
        pooled["map"] = mean(average_precision(np.concatenate(hot), np.concatenate(scores)))

    def summary(rows: list[int] | slice) -> dict[str, Any]:
        means = nested({name: overall(values[rows]) for name, values in table.items()})
        return means | timing.of_videos(rows)

    per_phase = {name: mean(table[name], axis=0) for name in (*PER_PHASE, "map")}
    centres = metrics.centre_rows([pair.centre for pair in pairs])
    results = {
        "protocol": {
            "task": "phases",
            "name": f"relaxed by {tolerance:g} s" if tolerance else "strict",
            "tolerance_seconds": tolerance,
            "averaging": "per phase within each video, then over videos, then over phases",
            "classes_counted": int((frames > 0).sum()),
        },
        **summary(slice(None)),
        "pooled": pooled,
        "interval": nested({name: score_interval(values) for name, values in table.items()}),
        "by_video": {pair.video.id: summary([k]) for k, pair in enumerate(pairs)},
        "by_centre": {
            name: {"videos": len(rows)} | summary(rows) for name, rows in centres.items()
        },
        "by_class": [
            {"name": name, "frames": frames[k]}
            | {m: per_phase[m][k] for m in per_phase}
            | timing.of_phase(k)
            for k, name in enumerate(names)
        ],
        "confusion": total[:, :-1],
        "no_phase": total[:, -1],
        "never_predicted": [name for k, name in enumerate(names) if frames[k] and not predicted[k]],
        "commonest_phase": _commonest_phase(
            pairs, names, train_counts if any(train_counts) else frames.tolist(), tolerance
        ),
    }
    return metrics.plain(results)


def other_output_results(
    pairs: Sequence[Pair], level: str, names: Sequence[str], tolerance: float
) -> dict[str, Any] | None:
    """Score one of `Pair.heads` as phases, where those are labelled."""
    labelled = []
    for pair in pairs:
        if (known := pair.video.ids("phase") >= 0).any():
            scores = pair.heads[level][known]
            labelled.append(Pair(pair.video.rows(known), scores, best_classes(scores)))
    if not labelled:
        return None
    results = phase_results(labelled, names, tolerance=tolerance)
    return {key: results[key] for key in (*results["interval"], "duration_error", "boundary_error")}
