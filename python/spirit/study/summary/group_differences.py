"""Whether a measure is larger in one group of cases than in another."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import stats

from spirit.evaluation.metrics import Floats
from spirit.study.summary.cases import UNKNOWN
from spirit.study.summary.measures import Measure, Summary

SMALL_GROUP, PERMUTATIONS = 20, 9999
RANK_METHOD = (
    f"If a group had fewer than {SMALL_GROUP} cases, the rank test's p came from all permutations "
    f"of the cases, or from {PERMUTATIONS:,} seeded random ones if there were more. Otherwise it "
    "came from the normal approximation, corrected for ties and continuity."
)


@dataclass
class Difference:
    """The second group's mean less the first's. What too few cases leave open is None."""

    cases_first: int
    cases_second: int
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    p_rank: float | None = None

    @classmethod
    def of(cls, first: Floats, second: Floats) -> Difference:
        row = cls(len(first), len(second))
        if len(first) and len(second):
            row.difference = float(second.mean() - first.mean())
        if min(len(first), len(second)) < 2:
            return row
        row.p_rank = _rank_p(first, second)
        if np.ptp(first) + np.ptp(second) > 1e-6:
            with warnings.catch_warnings():
                # scipy warns of a group whose values are all the same.
                warnings.simplefilter("ignore", RuntimeWarning)
                test = stats.ttest_ind(second, first, equal_var=False)
            row.low, row.high = map(float, test.confidence_interval())
            row.p = float(test.pvalue)
        return row


def _rank_p(first: Floats, second: Floats) -> float | None:
    """Return Mann-Whitney's p by `RANK_METHOD`, unless all cases have the same value."""
    # Sums of times that differ only by rounding are ties.
    first, second = first.round(6), second.round(6)
    if np.ptp(np.concatenate([first, second])) == 0:
        return None
    is_small = min(len(first), len(second)) < SMALL_GROUP
    method = stats.PermutationMethod(PERMUTATIONS, batch=1000, rng=0) if is_small else "asymptotic"
    # In sorted groups, the random permutations do not depend on the cases' names.
    return float(stats.mannwhitneyu(np.sort(second), np.sort(first), method=method).pvalue)


@dataclass(frozen=True)
class Differences:
    first: str
    second: str
    rows: dict[Measure, Difference]

    @property
    def tests(self) -> int:
        return sum(row.p is not None for row in self.rows.values())

    @property
    def has_rank_tests(self) -> bool:
        return any(row.p_rank is not None for row in self.rows.values())


def differences(summary: Summary) -> Differences | None:
    """Compare the groups, if there are two besides the cases whose group is unknown."""
    groups = {name: cases for name, cases in summary.groups.items() if name != UNKNOWN}
    if len(groups) != 2:
        return None
    rows = {
        measure: Difference.of(*(summary.values(cases, measure) for cases in groups.values()))
        for measure in summary.measures
    }
    tested = sorted((row.p, measure) for measure, row in rows.items() if row.p is not None)
    adjusted = 0.0
    for rank, (p, measure) in enumerate(tested):
        adjusted = min(max(adjusted, (len(tested) - rank) * p), 1.0)
        rows[measure].p_holm = adjusted
    first, second = groups
    return Differences(first, second, rows)
