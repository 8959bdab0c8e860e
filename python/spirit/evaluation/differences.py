"""Whether two sets of results differ: a paired interval and test over videos, folds and seeds.

Every video that a trained model is tested on shares the luck of that one training run. So what a
test can claim depends on what was repeated. A side with one seed stands for its trained models
alone, and only a side with several seeds stands for the method that trained them.
benches/comparison_errors.py measures how often the tests find a difference where there is none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spirit.errors import InputError, some
from spirit.evaluation.metrics import Floats, named, plain
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.reports.protocol import presentation_of, task_of

EXACT_UP_TO = 16
PERMUTATIONS = 100_000
# What must be equal in two protocols, and the words for it.
_SHARED_RULES = {
    "task": "task",
    "name": "scoring rules",
    "null_triplets": "counting of null triplets",
    "background": "background class",
}


def compare(
    a: Sequence[Results], b: Sequence[Results], metric: str | None = None
) -> dict[str, Any]:
    """Compare two sides, each given by the evaluations of its seeds and folds."""
    # The results over all folds come from several training runs.
    a, b = ([run for r in side for run in r.get("folds", [r])] for side in (a, b))
    _check_paired(a, b)
    presentation = presentation_of(a[0])
    metric = metric or presentation.main_metric
    if metric not in presentation.metrics:
        choices = ", ".join(presentation.metrics)
        raise InputError(f"--metric {metric} is unknown for {task_of(a[0])}; choose from {choices}")
    scores = _by_video([*a, *b], metric)
    ids = [id for id, values in scores.items() if None not in values]
    if not ids:
        raise InputError(f"none of the videos has a score for {metric} on both sides")
    first, second = _by_seed(a, metric, ids), _by_seed(b, metric, ids)
    means = zip(ids, first.mean(axis=0), second.mean(axis=0), strict=True)
    outcome = {
        "protocol": {"a": _protocol(a), "b": _protocol(b)},
        "metric": metric,
        "title": presentation.metrics[metric],
        "by_video": {id: {"a": x, "b": y, "difference": x - y} for id, x, y in means},
        "undefined_in": [id for id in scores if id not in ids],
        "unit": "video",
    }
    # Without seeds to measure it by, a run's luck can only be met by counting each run once.
    unseeded = [r for side, table in ((a, first), (b, second)) if len(table) == 1 for r in side]
    folds = _folds(unseeded, ids)
    some_fold_has_several_videos = len(folds) < len(ids)
    if len(folds) > 1 and some_fold_has_several_videos:
        first, second = (
            np.column_stack([table[:, fold].mean(axis=1) for fold in folds])
            for table in (first, second)
        )
        outcome["unit"] = "fold"
    return plain(outcome | paired_test(first, second, flip_signs=outcome["unit"] == "video"))


def compare_rows(groups: Mapping[str, Sequence[Results]], against: str) -> dict[str, Results]:
    """Test each row against one of them. `p_adjusted` allows for the number of rows (Holm)."""
    if against not in groups:
        raise InputError(f"--against {against}: there is no such row; choose {some(groups, 20)}")
    outcomes = {name: compare(groups[name], groups[against]) for name in groups if name != against}
    adjusted = 0.0
    for rank, outcome in enumerate(sorted(outcomes.values(), key=lambda o: o["p_value"])):
        adjusted = max(adjusted, (len(outcomes) - rank) * outcome["p_value"])
        outcome["p_adjusted"] = min(adjusted, 1.0)
    return outcomes


class Variance(NamedTuple):
    """An estimate of one source of a difference's variance, and its degrees of freedom."""

    value: float
    freedom: float


def paired_test(a: Floats, b: Floats, flip_signs: bool = True) -> dict[str, Any]:
    """Test mean A - mean B, from 2 x [seeds, units], where a unit is a video or a fold.

    Args:
        flip_signs: With one seed on each side, use a permutation test in place of Student's.
    """
    from scipy import stats

    differences, variances = a.mean(axis=0) - b.mean(axis=0), _variances(a, b)
    middle, reach = differences.mean(), _half_width(variances, 0.05)
    has_seeds = max(len(a), len(b)) > 1
    is_t_test = bool(variances) and (has_seeds or not flip_signs)
    is_exact = not is_t_test and len(differences) <= EXACT_UP_TO
    p_value = 1.0
    if is_t_test:
        p_value = _p_value(abs(middle), variances)
    elif len(differences) > 1:
        p_value = stats.permutation_test(
            (differences,),
            np.mean,
            permutation_type="samples",
            n_resamples=np.inf if is_exact else PERMUTATIONS,
            batch=10_000,
            rng=0,
        ).pvalue
    return {
        "claim": "methods" if min(len(a), len(b)) > 1 else "trained models",
        "means": [a.mean(), b.mean()],
        "mean_difference": middle,
        "interval": [middle - reach, middle + reach] if variances else None,
        "test": "t" if is_t_test else "permutation",
        "p_value": p_value,
        "exact": is_exact,
        "seeds": [len(a), len(b)],
        "units": len(differences),
    }


def _variances(a: Floats, b: Floats) -> list[Variance]:
    """Return the sources of variance of mean A - mean B: the units, and each side's seeds.

    They are added up with Satterthwaite's degrees of freedom, as in Clark's min F'. An estimate
    from only two values is often near 0 by chance, and would then borrow the others' degrees of
    freedom. So such estimates are added up apart from the others.
    """
    samples = [a.mean(axis=0) - b.mean(axis=0), a.mean(axis=1), b.mean(axis=1)]
    # Identical values can differ in their last bits.
    varying = [values for values in samples if np.ptp(values) > 1e-12]
    sources = [Variance(values.var(ddof=1) / len(values), len(values) - 1) for values in varying]
    from_two = [source for source in sources if source.freedom == 1]
    from_more = [source for source in sources if source.freedom > 1]
    return [_sum_of(group) for group in (from_two, from_more) if group]


def _sum_of(variances: Sequence[Variance]) -> Variance:
    total = sum(v.value for v in variances)
    return Variance(total, total**2 / sum(v.value**2 / v.freedom for v in variances))


def _half_width(variances: Sequence[Variance], error_rate: float) -> float:
    """Give each variance its own quantile of Student's t (Banerjee's interval)."""
    from scipy.special import stdtrit

    return sum(stdtrit(v.freedom, error_rate / 2) ** 2 * v.value for v in variances) ** 0.5


def _p_value(difference: float, variances: Sequence[Variance]) -> float:
    """Return the error rate at which the interval just reaches 0."""
    from scipy.optimize import brentq

    def excess(log_rate: float) -> float:
        return _half_width(variances, 10**log_rate) - difference

    smallest = -16
    if excess(smallest) <= 0:
        return 10.0**smallest
    return 1.0 if excess(0) >= 0 else 10 ** brentq(excess, smallest, 0)


def left_out(results: Results) -> dict[str, int]:
    return (results["protocol"].get("left_out") or {}).get("labelled_by_video", {})


def repeats(members: Sequence[Results]) -> list[Sequence[Results]]:
    """Return the runs of each seed. Runs that test the same videos are seeds; others are folds."""
    folds = defaultdict(list)
    for results in members:
        folds[frozenset(results["by_video"])].append(results)
    if len({len(runs) for runs in folds.values()}) > 1:
        return [members]
    return list(zip(*folds.values(), strict=True))


def _check_paired(a: Sequence[Results], b: Sequence[Results]) -> None:
    for key, words in _SHARED_RULES.items():
        values = dict.fromkeys(str(r["protocol"].get(key) or "none") for r in (*a, *b))
        if len(values) > 1:
            raise InputError(
                f"the two sides differ in their {words} ({' against '.join(values)}), so they "
                "cannot be compared; score both with the same options"
            )
    ours, theirs = ({id for results in side for id in results["by_video"]} for side in (a, b))
    if odd := sorted(ours ^ theirs):
        raise InputError(f"a paired test needs the same videos, but only one scores {some(odd)}")
    counts = [{frozenset(r["by_video"]): r["protocol"]["frames"] for r in side} for side in (a, b)]
    if counts[0].keys() == counts[1].keys():
        same_frames = counts[0] == counts[1]
    else:
        # Folds against other folds, or against one file: their sums compare if no video repeats.
        has_repeats = any(sum(map(len, side)) > len(ours) for side in counts)
        same_frames = has_repeats or sum(counts[0].values()) == sum(counts[1].values())
    gaps = [{item for results in side for item in left_out(results).items()} for side in (a, b)]
    if not same_frames or gaps[0] != gaps[1]:
        raise InputError(
            "the two sides were scored on different frames of these videos; score both on the "
            "same labels, at the same rate"
        )


def _by_video(side: Sequence[Results], metric: str) -> dict[str, list[float | None]]:
    """Return each video's score in every run that tests it."""
    scores = defaultdict(list)
    for results in side:
        for id, values in results["by_video"].items():
            scores[id].append(named(values, metric))
    return scores


def _by_seed(side: Sequence[Results], metric: str, ids: Sequence[str]) -> Floats:
    """Return [seeds, videos]."""
    tables = [_by_video(seed, metric) for seed in repeats(side)]
    return np.array([[np.mean(np.array(table[id])) for id in ids] for table in tables])


def _folds(runs: Sequence[Results], ids: Sequence[str]) -> list[list[int]]:
    """Group the positions in `ids` so that no run tests videos of two groups."""
    folds: list[set[int]] = []
    for results in runs:
        tested = {k for k, id in enumerate(ids) if id in results["by_video"]}
        apart = [fold for fold in folds if not fold & tested]
        folds = [*apart, tested.union(*(fold for fold in folds if fold & tested))]
    return [sorted(fold) for fold in folds if fold]


def _protocol(side: Sequence[Results]) -> Results:
    """Describe all of a side's folds."""
    folds = {tuple(r["protocol"]["videos"]): r["protocol"] for r in side}.values()
    return side[0]["protocol"] | {
        "split": "; ".join(dict.fromkeys(fold["split"] for fold in folds)),
        "videos": [id for fold in folds for id in fold["videos"]],
        "frames": sum(fold["frames"] for fold in folds),
    }
