"""Whether the classes last longer in one group of cases than in another."""

from __future__ import annotations

import warnings
from dataclasses import astuple, dataclass, fields

import numpy as np
from scipy import stats

from spirit.evaluation.metrics import Floats
from spirit.evaluation.predictions.spreadsheets import BOM, csv_text
from spirit.evaluation.tables import Table
from spirit.study.summary.durations import UNKNOWN, Summary

METHOD = (
    "The difference of the means, with Welch's 95% interval and test, over the cases that have the "
    "class.\nHolm's p allows for testing every row. The rank test (Mann-Whitney) is not swayed by "
    "one long case."
)


@dataclass
class Difference:
    """The second group's mean seconds less the first's. What too few cases leave open is None."""

    name: str
    cases_first: int
    cases_second: int
    difference_s: float | None = None
    low_s: float | None = None
    high_s: float | None = None
    p: float | None = None
    p_holm: float | None = None
    p_rank: float | None = None

    @classmethod
    def of(cls, name: str, first: Floats, second: Floats) -> Difference:
        row = cls(name, len(first), len(second))
        if len(first) and len(second):
            row.difference_s = float(second.mean() - first.mean())
        if min(len(first), len(second)) > 1 and np.ptp(first) + np.ptp(second) > 0:
            with warnings.catch_warnings():
                # scipy warns of a group whose values are all the same.
                warnings.simplefilter("ignore", RuntimeWarning)
                test = stats.ttest_ind(second, first, equal_var=False)
            row.low_s, row.high_s = map(float, test.confidence_interval())
            row.p, row.p_rank = float(test.pvalue), float(stats.mannwhitneyu(second, first).pvalue)
        return row


@dataclass(frozen=True)
class Differences:
    first: str
    second: str
    rows: list[Difference]

    def csv(self) -> str:
        header = ["first", "second", "class", *(field.name for field in fields(Difference)[1:])]
        rows = [
            [self.first, self.second]
            + [float(f"{cell:.6g}") if isinstance(cell, float) else cell for cell in astuple(row)]
            for row in self.rows
        ]
        return BOM + csv_text([header, *rows])

    def table(self) -> Table:
        def minutes(seconds: float | None) -> str:
            return "n/a" if seconds is None else f"{seconds / 60:+.1f}"

        def chance(p: float | None) -> str:
            return "n/a" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"

        rows = [
            [
                row.name,
                minutes(row.difference_s),
                "n/a" if row.p is None else f"{minutes(row.low_s)} to {minutes(row.high_s)}",
                *map(chance, (row.p, row.p_holm, row.p_rank)),
            ]
            for row in self.rows
        ]
        header = ["Minutes", "Difference", "95% interval", "p", "Holm's p", "Rank test's p"]
        return Table(f"{self.second} less {self.first}", header, rows)


def differences(summary: Summary) -> Differences | None:
    """Compare the groups, if there are two besides the cases whose group is unknown."""
    groups = {name: cases for name, cases in summary.groups.items() if name != UNKNOWN}
    if len(groups) != 2:
        return None
    rows = [
        Difference.of(name, first, second)
        for (name, first), (_, second) in zip(*map(summary.durations, groups.values()), strict=True)
    ]
    tested = sorted((row.p, k) for k, row in enumerate(rows) if row.p is not None)
    adjusted = 0.0
    for rank, (p, k) in enumerate(tested):
        rows[k].p_holm = adjusted = min(max(adjusted, (len(tested) - rank) * p), 1.0)
    first, second = groups
    return Differences(first, second, rows)
