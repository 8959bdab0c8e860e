"""Whether two methods differ: a paired interval and test over videos, folds and seeds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spirit.errors import InputError, counted, some
from spirit.evaluation.metrics import Floats, named, plain
from spirit.evaluation.reports.results import Results, presentation_of, task_of
from spirit.evaluation.tables import Cell, Score, Table

EXACT_UP_TO = 16
PERMUTATIONS = 100_000


def left_out(results: Results) -> dict[str, int]:
    return (results["protocol"].get("left_out") or {}).get("labelled_by_video", {})


def _check_paired(a: Sequence[Results], b: Sequence[Results]) -> None:
    for key in ("task", "name", "null_triplets"):
        if len(values := dict.fromkeys(str(r["protocol"].get(key)) for r in (*a, *b))) > 1:
            raise InputError(f"the two differ in their protocol's {key}: {' and '.join(values)}")
    ours, theirs = ({id for results in side for id in results["by_video"]} for side in (a, b))
    if odd := sorted(ours ^ theirs):
        raise InputError(f"a paired test needs the same videos, but only one scores {some(odd)}")
    counts = [{frozenset(r["by_video"]): r["protocol"]["frames"] for r in side} for side in (a, b)]
    if counts[0].keys() == counts[1].keys():
        same_frames = counts[0] == counts[1]
    else:
        # Folds against other folds, or against one file: their sums compare if no video repeats.
        repeats = any(sum(map(len, side)) > len(ours) for side in counts)
        same_frames = repeats or sum(counts[0].values()) == sum(counts[1].values())
    gaps = [{item for results in side for item in left_out(results).items()} for side in (a, b)]
    if not same_frames or gaps[0] != gaps[1]:
        raise InputError("the two were scored on different frames of these videos")


def _by_video(side: Sequence[Results], metric: str) -> dict[str, list[float | None]]:
    """Return each video's score in every run that tests it."""
    scores = defaultdict(list)
    for results in side:
        for id, values in results["by_video"].items():
            scores[id].append(named(values, metric))
    return scores


def _by_seed(side: Sequence[Results], metric: str, ids: Sequence[str]) -> Floats:
    """Return [seeds, videos]. Runs that test the same videos are seeds; others are folds."""
    folds = defaultdict(list)
    for results in side:
        folds[frozenset(results["by_video"])].append(results)
    if len({len(runs) for runs in folds.values()}) > 1:
        seeds: list[Sequence[Results]] = [side]
    else:
        seeds = list(zip(*folds.values(), strict=True))
    tables = [_by_video(seed, metric) for seed in seeds]
    return np.array([[np.mean(np.array(table[id])) for id in ids] for table in tables])


def standard_error(a: Floats, b: Floats) -> tuple[float, float]:
    """Return the standard error of mean A - mean B, and its degrees of freedom (Satterthwaite's).

    The spread of the videos' differences misses a seed that is lucky on every video. So each
    side adds the spread between its seeds, less what its noise within videos explains.

    Args:
        a: Scores [seeds, videos].
        b: The same, with any number of seeds.
    """
    differences, videos = a.mean(axis=0) - b.mean(axis=0), a.shape[1]
    terms = [(differences.var(ddof=1) / videos, videos - 1)] if videos > 1 else []
    for scores in (a, b):
        if (seeds := len(scores)) > 1:
            noise = (
                scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
            )
            explained = np.square(noise).sum() / max((seeds - 1) * (videos - 1), 1) / videos
            terms.append((max(scores.mean(axis=1).var(ddof=1) - explained, 0) / seeds, seeds - 1))
    variance = sum(term for term, _ in terms)
    if variance <= 0:
        return 0, 1
    return variance**0.5, variance**2 / sum(term**2 / freedom for term, freedom in terms)


def paired_test(a: Floats, b: Floats) -> dict[str, Any]:
    """Test mean A - mean B, from 2 x [seeds, videos]: by flipping signs, or with seeds by t."""
    from scipy import stats

    differences = a.mean(axis=0) - b.mean(axis=0)
    middle, (error, freedom) = differences.mean(), standard_error(a, b)
    reach, has_seeds = stats.t.ppf(0.975, freedom) * error, max(len(a), len(b)) > 1
    exact = not has_seeds and len(differences) <= EXACT_UP_TO
    p_value = 1.0
    if has_seeds and error:
        p_value = 2 * stats.t.sf(abs(middle) / error, freedom)
    elif len(differences) > 1:
        has_seeds, exact = False, len(differences) <= EXACT_UP_TO
        p_value = stats.permutation_test(
            (differences,),
            np.mean,
            permutation_type="samples",
            n_resamples=np.inf if exact else PERMUTATIONS,
            batch=10_000,
            rng=0,
        ).pvalue
    return {
        "mean_difference": middle,
        "interval": [middle - reach, middle + reach] if error else None,
        "test": "t" if has_seeds and error else "permutation",
        "p_value": p_value,
        "exact": exact,
        "seeds": [len(a), len(b)],
    }


def compare(
    a: Sequence[Results], b: Sequence[Results], metric: str | None = None
) -> dict[str, Any]:
    """Compare two methods, each given by the evaluations of its seeds and folds."""
    _check_paired(a, b)
    presentation = presentation_of(a[0])
    metric = metric or presentation.main_metric
    if metric not in presentation.metrics:
        choices = ", ".join(presentation.metrics)
        raise InputError(f"--metric must be one of {choices} for {task_of(a[0])}")
    scores = _by_video([*a, *b], metric)
    if not (ids := [id for id, values in scores.items() if None not in values]):
        raise InputError(f"{metric} is defined for none of the videos")
    first, second = _by_seed(a, metric, ids), _by_seed(b, metric, ids)
    means = zip(ids, first.mean(axis=0), second.mean(axis=0), strict=True)
    outcome = {
        "protocol": {"a": _protocol(a), "b": _protocol(b)},
        "metric": metric,
        "title": presentation.metrics[metric],
        "by_video": {id: {"a": x, "b": y, "difference": x - y} for id, x, y in means},
        "undefined_in": [id for id in scores if id not in ids],
    }
    return plain(outcome | paired_test(first, second))


def _protocol(side: Sequence[Results]) -> Results:
    """Describe all of a method's folds."""
    folds = {tuple(r["protocol"]["videos"]): r["protocol"] for r in side}.values()
    return side[0]["protocol"] | {
        "split": "; ".join(dict.fromkeys(fold["split"] for fold in folds)),
        "videos": [id for fold in folds for id in fold["videos"]],
        "frames": sum(fold["frames"] for fold in folds),
    }


def interval_text(outcome: Mapping[str, Any]) -> str:
    return " to ".join(str(Score(end)) for end in outcome["interval"] or [None])


def comparison_text(outcome: Mapping[str, Any]) -> str:
    videos, p_value = outcome["by_video"], f"p = {outcome['p_value']:.4g}"
    rows: list[list[Cell]] = [[id, *map(Score, row.values())] for id, row in videos.items()]
    means = [np.mean([row[key] for row in videos.values()]) for key in ("a", "b", "difference")]
    rows.append(["Mean", *(Score(float(value)) for value in means)])
    lines = [Table("", [f"{outcome['title']}, %", "A", "B", "A - B"], rows).text(), ""]
    if outcome["interval"]:
        lines.append(f"95% interval of A - B: {interval_text(outcome)}")
    count = counted(len(videos), "video")
    if outcome["test"] == "t":
        seeds = "{} and {} seeds".format(*outcome["seeds"])
        lines.append(f"Paired t test over {count} and {seeds}, two-sided: {p_value}")
        if len(videos) == 1:
            lines.append("This holds for that video alone, and says nothing of others.")
    else:
        kind = "exact" if outcome["exact"] else f"{PERMUTATIONS:,} draws"
        lines.append(f"Paired permutation test, two-sided, {kind}: {p_value}")
        if len(videos) < 6:
            lines.append(f"With {count}, p cannot fall below {2 ** (1 - len(videos)):g}.")
    if outcome["undefined_in"]:
        lines.append(f"Left out, having no score: {some(outcome['undefined_in'])}")
    return "\n".join(lines)
