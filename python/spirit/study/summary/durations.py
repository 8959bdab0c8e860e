"""How long each class lasts in each case, and its median and spread in groups of cases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from spirit.data.classes import name_key
from spirit.data.dates import read_dates
from spirit.data.joined import natural_key
from spirit.data.tables import header_key
from spirit.errors import InputError, log, some
from spirit.evaluation.metrics import Floats
from spirit.evaluation.predictions.spreadsheets import BOM, as_written, csv_text
from spirit.evaluation.tables import Table
from spirit.importers.facts import FACTS

ALL = "all cases"
UNKNOWN = "unknown"
TOTAL = "(total)"
# Dates are grouped by month, unless they span more months than this.
MAX_MONTHS = 18
_STATISTICS = ("median", "q1", "q3", "min", "max", "mean", "sd")


@dataclass(frozen=True)
class Case:
    """One operation.

    Attributes:
        seconds: [C]: how long each class lasts in all.
        total: The seconds that have a label or a prediction.
        facts: What is known of it, such as its centre and surgeon.
        predicted: How many of those seconds are a model's predictions that nobody has checked.
    """

    name: str
    seconds: Floats
    total: float
    facts: Mapping[str, str] = field(default_factory=dict)
    predicted: float = 0

    @property
    def source(self) -> str:
        if not self.predicted:
            return "labels"
        return "model" if self.predicted >= self.total - 1e-6 else "partly model"


@dataclass(frozen=True)
class Summary:
    """`groups` are the cases by the fact `by`, or all together without one."""

    names: Sequence[str]
    by: str | None
    groups: dict[str, list[Case]]

    @property
    def cases(self) -> list[Case]:
        cases = (case for group in self.groups.values() for case in group)
        return sorted(cases, key=lambda case: natural_key(case.name))

    @property
    def caution(self) -> str:
        if not (count := sum(case.predicted > 0 for case in self.cases)):
            return ""
        return (
            f"{count} of {len(self.cases)} cases rest on a model's predictions, which nobody has "
            "checked."
        )

    def durations(self, cases: Sequence[Case]) -> list[tuple[str, Floats]]:
        """Return each class's seconds in the cases that have it, and then their totals."""
        columns = np.array([[*case.seconds, case.total] for case in cases]).T
        return [(n, s[s > 0]) for n, s in zip([*self.names, TOTAL], columns, strict=True)]

    def _with_all(self) -> list[tuple[str, list[Case]]]:
        return [*self.groups.items(), (ALL, self.cases)] if self.by else [(ALL, self.cases)]

    def cases_csv(self) -> str:
        """A row for each case, and a column of seconds for each class."""
        facts = list(dict.fromkeys(fact for case in self.cases for fact in case.facts))
        rows = [
            [
                case.name,
                *(case.facts.get(fact, "") for fact in facts),
                *map(as_written, [*case.seconds, case.total]),
                case.source,
                as_written(case.predicted),
            ]
            for case in self.cases
        ]
        header = ["case", *facts, *self.names, TOTAL, "(source)", "(predicted)"]
        return BOM + csv_text([header, *rows])

    def csv(self) -> str:
        """A row for each group and class, in seconds."""
        header = [self.by or "group", "class", "cases", "cases_with_it"]
        rows = [
            [group, name, len(cases), len(seconds), *_statistics(seconds), predicted]
            for group, cases in self._with_all()
            for predicted in [sum(case.predicted > 0 for case in cases)]
            for name, seconds in self.durations(cases)
        ]
        header += [*(f"{key}_s" for key in _STATISTICS), "cases_predicted"]
        return BOM + csv_text([header, *rows])

    def tables(self) -> list[Table]:
        header = ["Minutes", "Cases", "Median", "Quartiles", "Range"]
        tables = []
        for group, cases in self._with_all():
            rows: list[list[str]] = []
            for name, seconds in self.durations(cases):
                cells = ["", "", ""]
                if len(seconds):
                    low, q1, median, q3, high = np.percentile(seconds / 60, [0, 25, 50, 75, 100])
                    cells = [f"{median:.1f}", f"{q1:.1f}-{q3:.1f}", f"{low:.1f}-{high:.1f}"]
                rows.append([name, f"{len(seconds)} of {len(cases)}", *cells])
            tables.append(Table(group, header, rows))
        return tables


def _statistics(seconds: Floats) -> list[float | None]:
    if not len(seconds):
        return [None] * len(_STATISTICS)
    values = [*np.percentile(seconds, [50, 25, 75, 0, 100]), seconds.mean()]
    deviation = round(float(seconds.std(ddof=1)), 2) if len(seconds) > 1 else None
    return [*(round(float(value), 2) for value in values), deviation]


def summarise(videos: Sequence[Case], names: Sequence[str], by: str | None) -> Summary:
    """Add up the videos of each case, and group the cases."""
    cases = _joined(videos)
    if not by:
        return Summary(names, None, {ALL: cases})
    known = (
        fact for case in cases for fact in case.facts if header_key(fact) == header_key(by or "")
    )
    by = next(known, "centre" if header_key(by) in FACTS["centre"] else by)
    values = {k: case.facts[by] for k, case in enumerate(cases) if by in case.facts}
    if not values:
        raise InputError(
            f"--by {by}: no video's {by} is known. List them in a table with the columns video and "
            f"{by}, and name it with --videos"
        )
    if lacking := [case.name for case in cases if by not in case.facts]:
        log.warning("No %s is known for %s, which are grouped as %s", by, some(lacking), UNKNOWN)
    if by == "date":
        values = _periods(cases, values)
    groups = defaultdict(list)
    for k in sorted(
        range(len(cases)), key=lambda k: (k not in values, natural_key(values.get(k, "")))
    ):
        groups[values.get(k, UNKNOWN)].append(cases[k])
    return Summary(names, by, dict(groups))


def _joined(videos: Sequence[Case]) -> list[Case]:
    parts = defaultdict(list)
    for video in videos:
        case = video.facts.get("case")
        parts[bool(case), case or video.name].append(video)
    cases = []
    for (_, name), of_case in parts.items():
        facts: dict[str, str] = {}
        for video in of_case:
            for fact, value in video.facts.items():
                if name_key(facts.setdefault(fact, value)) == name_key(value):
                    continue
                if fact in FACTS:
                    raise InputError(
                        f"case {name} has the {fact} {facts[fact]}, and in {video.name} {value}. "
                        "If those are two operations, give each a case of its own; if they are "
                        f"one, give both the same {fact}"
                    )
                facts[fact] += f"; {value}"
        facts.pop("case", None)
        seconds = np.sum([video.seconds for video in of_case], axis=0)
        total, predicted = np.sum([(video.total, video.predicted) for video in of_case], axis=0)
        cases.append(Case(name, seconds, total, facts, predicted))
    return cases


def _periods(cases: Sequence[Case], written: Mapping[int, str]) -> dict[int, str]:
    """Turn dates into months or years."""
    dates = read_dates({cases[k].name: text for k, text in written.items()})
    months = [12 * date.year + date.month for date in dates.values()]
    form = "%Y-%m" if max(months) - min(months) < MAX_MONTHS else "%Y"
    return {k: dates[cases[k].name].strftime(form) for k in written}
