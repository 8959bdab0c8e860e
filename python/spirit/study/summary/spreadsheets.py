"""The CSV files of a summary. Times are in seconds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from spirit.evaluation.metrics import Floats
from spirit.evaluation.predictions.spreadsheets import BOM, as_written, csv_text
from spirit.study.summary.group_differences import Differences
from spirit.study.summary.measures import KINDS, TOTAL, Measure, Summary

Rows = Iterator[list[object]]
_STATISTICS = ("median", "q1", "q3", "min", "max", "mean", "sd")


def spreadsheets(summary: Summary, compared: Differences | None) -> dict[str, str]:
    """Return the text of each file, by its name."""
    files = {
        "cases.csv": _cases(summary),
        "measures.csv": _measures(summary),
        "summary.csv": _groups(summary),
        "exclusions.csv": _exclusions(summary),
    }
    if compared:
        files["differences.csv"] = _differences(compared)
    # The first row of measures.csv is a fixed one, which people compare as text.
    return {
        name: BOM + csv_text(rows, quote_all_text=name != "measures.csv")
        for name, rows in files.items()
    }


def _cell(value: float) -> float | None:
    return None if math.isnan(value) else as_written(value)


def _cases(summary: Summary) -> Rows:
    names = [*summary.names, TOTAL]
    yield ["case", *summary.columns, *names, "(source)", "(predicted)", "(doubt)"]
    for case in summary.cases:
        facts = (case.facts.get(fact, "") for fact in summary.columns)
        seconds = (_cell(summary.value(case, Measure(name))) for name in names)
        yield [case.name, *facts, *seconds, case.source, as_written(case.predicted), case.doubt]


def _measures(summary: Summary) -> Rows:
    yield ["case", "class", "within", *KINDS]
    for case in summary.cases:
        for name in summary.names:
            for phase in summary.phases or [""]:
                values = (summary.value(case, Measure(name, phase, kind)) for kind in KINDS)
                yield [case.name, name, phase, *map(_cell, values)]


def _groups(summary: Summary) -> Rows:
    yield [
        *(summary.by or "group", "class", "cases", "cases_with_it"),
        *(f"{statistic}_s" for statistic in _STATISTICS),
        *("cases_predicted", "median_with_it_s", "within", "measure"),
    ]
    for group, cases in summary.groups_and_all.items():
        predicted = sum(case.source != "labels" for case in cases)
        for measure in summary.measures:
            values = summary.values(cases, measure)
            with_it = values if measure.kind == "first" else values[values > 0]
            yield [
                *(group, measure.name, len(values), len(with_it), *_statistics(values)),
                *(predicted, _statistics(with_it)[0], measure.within, measure.kind),
            ]


def _statistics(values: Floats) -> list[float | None]:
    if not len(values):
        return [None] * len(_STATISTICS)
    found = [*np.percentile(values, [50, 25, 75, 0, 100]), values.mean()]
    deviation = round(float(values.std(ddof=1)), 2) if len(values) > 1 else None
    return [*(round(float(value), 2) for value in found), deviation]


def _exclusions(summary: Summary) -> Rows:
    yield ["case", "excluded_as", "reason"]
    for exclusion in summary.exclusions:
        yield list(astuple(exclusion))


def _differences(compared: Differences) -> Rows:
    yield [
        *("first", "second", "class", "cases_first", "cases_second"),
        *("difference_s", "low_s", "high_s", "p", "p_holm", "p_rank", "within", "measure"),
    ]
    for measure, row in compared.rows.items():
        cells = (float(f"{cell:.6g}") if isinstance(cell, float) else cell for cell in astuple(row))
        yield [compared.first, compared.second, measure.name, *cells, measure.within, measure.kind]
