"""Triplet metrics, by the paper's protocol or the challenge starter kit's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from spirit.data.labels.classes import null_triplets
from spirit.evaluation import metrics
from spirit.evaluation.intervals import score_interval
from spirit.evaluation.metrics import Flags, Floats, average_precision, mean, overall
from spirit.evaluation.pairs import Pair
from spirit.loader import Ontology
from spirit.loader._labels import LEVELS

RARE_BELOW = 200
F1_THRESHOLD = 0.5
HIT_RANKS = (5, 10, 20)
AVERAGING = "AP per class within each video, then over videos, then over classes"
KIT_ROUNDING = "rounded to 3 decimals at each step"


def project(triplets: NDArray[Any], ontology: Ontology, level: str) -> NDArray[Any]:
    """Give each class of a level the maximum over its triplets, or 0 if it has none."""
    if level == "ivt":
        return triplets
    class_of = ontology.class_of(level)
    out = np.zeros((len(triplets), len(ontology.classes(level))), triplets.dtype)
    for k in np.unique(class_of):
        out[:, k] = triplets[:, class_of == k].max(axis=1)
    return out


def first_hits(truth: Flags, scores: Floats) -> NDArray[np.int64]:
    """Return the rank from 0 of each frame's best true triplet. Ties go to the lower class id."""
    truth, scores = truth[truth.any(axis=1)], scores[truth.any(axis=1)]
    best = np.where(truth, scores, -np.inf).argmax(axis=1)[:, None]
    score = np.take_along_axis(scores, best, axis=1)
    return ((scores > score) | ((scores == score) & (np.arange(truth.shape[1]) < best))).sum(axis=1)


def _threshold(pairs: Sequence[Pair]) -> float:
    """Return the score above which a class is predicted. Scores outside 0 to 1 are logits."""
    are_logits = any(np.abs(np.asarray(pair.scores) - 0.5).max() > 0.501 for pair in pairs)
    return float(logit(F1_THRESHOLD)) if are_logits else F1_THRESHOLD


def _f1(truth: Flags, predicted: Flags) -> Floats:
    hits = (predicted & truth).sum(0)
    return metrics.overlap_scores(hits, truth.sum(0), predicted.sum(0))["f1"]


def triplet_results(
    pairs: Sequence[Pair],
    ontology: Ontology,
    *,
    nulls: bool = True,
    starter_kit: bool = False,
    train_counts: Sequence[int] = (),
) -> dict[str, Any]:
    """Score videos. Without `nulls`, null triplets are left out of the IVT level."""
    ids = [pair.video.id for pair in pairs]
    triplets = [
        (p.video.flags("triplet", len(ontology.triplets)), np.asarray(p.scores)) for p in pairs
    ]
    is_null, threshold = null_triplets(ontology), _threshold(pairs)

    def rounded(values: Any) -> Any:
        # The kit rounds in float32 before it averages, and again after.
        return np.round(np.asarray(values, np.float32), 3) if starter_kit else values

    def summary(per_video: Floats) -> float:
        return round(overall(per_video), 3) if starter_kit else overall(per_video)

    ap, f1, pooled, heads, frames = {}, {}, {}, {}, {}
    for level in LEVELS:
        truths = [project(truth, ontology, level) for truth, _ in triplets]
        scores = [project(values, ontology, level) for _, values in triplets]
        frames[level] = np.sum([truth.sum(axis=0) for truth in truths], axis=0)
        if level == "ivt" and not nulls:
            truths = [truth & ~is_null for truth in truths]
        ap[level] = rounded(np.array(list(map(average_precision, truths, scores))))
        predicted = [values > threshold for values in scores]
        f1[level] = summary(rounded(np.array(list(map(_f1, truths, predicted)))))
        pooled[level] = mean(average_precision(np.concatenate(truths), np.concatenate(scores)))
        if all(level in pair.other_outputs for pair in pairs):
            direct = [pair.other_outputs[level] for pair in pairs]
            heads[level] = summary(rounded(np.array(list(map(average_precision, truths, direct)))))

    # Constant scores get, as a class's AP in a video, the share of its frames that show the class.
    shares = np.array([truth.mean(axis=0) for truth, _ in triplets])
    chance = overall(np.where(np.isnan(ap["ivt"]), np.nan, shares))
    ranks = [first_hits(*video) for video in triplets]
    hit = {str(k): mean((np.concatenate(ranks) < k).astype(float)) for k in HIT_RANKS}
    if starter_kit:
        per_video = {k: [mean((rank < int(k)).astype(float)) for rank in ranks] for k in hit}
        hit = {k: summary(rounded(values)[:, None]) for k, values in per_video.items()}
    counted = {level: int((~np.isnan(ap[level])).any(axis=0).sum()) for level in LEVELS}
    centres = metrics.centre_rows([pair.centre for pair in pairs])
    results = {
        "protocol": {
            "task": "triplets",
            "name": "starter-kit" if starter_kit else "paper",
            "averaging": f"{AVERAGING}, {KIT_ROUNDING}" if starter_kit else AVERAGING,
            "hit_averaging": "per video, then over videos" if starter_kit else "over all frames",
            "null_triplets": nulls,
            "classes_counted": counted,
            "f1_threshold": F1_THRESHOLD,
        },
        "ap": {level: summary(ap[level]) for level in LEVELS},
        "hit": hit,
        "chance_ap_ivt": chance,
        "ap_interval": {level: score_interval(ap[level]) for level in LEVELS},
        "pooled_ap": pooled,
        "f1": f1,
        "own_heads_ap": heads or None,
        "ap_ivt_without_null_triplets": summary(ap["ivt"][:, ~is_null]),
        "by_frequency": None,
        "never_predicted": _never_predicted(pairs, ontology, ap["ivt"], threshold),
        "by_video": {
            id: {level: summary(ap[level][[k]]) for level in LEVELS} for k, id in enumerate(ids)
        },
        "by_centre": {
            centre: {"videos": len(rows)} | {level: summary(ap[level][rows]) for level in LEVELS}
            for centre, rows in centres.items()
        },
        "by_class": {
            level: [
                {"name": name, "ap": value, "frames": count}
                for name, value, count in zip(
                    ontology.names(level), mean(ap[level], axis=0), frames[level], strict=True
                )
            ]
            for level in LEVELS
        },
    }
    if len(train_counts):
        results["by_frequency"] = _by_frequency(results, ap["ivt"], train_counts)
    return metrics.plain(results)


def _never_predicted(
    pairs: Sequence[Pair], ontology: Ontology, ap: Floats, threshold: float
) -> list[str]:
    """Name the scored triplets that no frame's score puts above the threshold."""
    highest = np.max([np.asarray(pair.scores).max(axis=0) for pair in pairs], axis=0)
    missed = (highest <= threshold) & ~np.isnan(ap).all(axis=0)
    return [name for name, never in zip(ontology.names("ivt"), missed, strict=True) if never]


def _by_frequency(results: dict[str, Any], ap: Floats, counts: Sequence[int]) -> dict[str, Any]:
    for row, count in zip(results["by_class"]["ivt"], counts, strict=True):
        row["train_frames"] = count
    rare = np.array(counts) < RARE_BELOW
    defined = (~np.isnan(ap)).any(axis=0)
    return {
        name: {"ap": overall(ap[:, chosen]), "classes": (chosen & defined).sum()}
        for name, chosen in (("rare", rare), ("frequent", ~rare))
    }
