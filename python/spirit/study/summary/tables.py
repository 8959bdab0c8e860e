"""The tables of a summary, as the terminal and the page show them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from spirit.errors import counted
from spirit.evaluation.metrics import Floats
from spirit.evaluation.reports.tables import Table
from spirit.study.summary.cases import Case
from spirit.study.summary.group_differences import RANK_METHOD, Difference, Differences
from spirit.study.summary.measures import KINDS, TOTAL, Measure, Summary

# Times are shown in seconds if no case lasts this long, or if most classes last under a minute.
_BRIEF_SECONDS = 300


def time_unit(summary: Summary) -> tuple[str, int]:
    """Return the name of the unit in which times are shown, and its seconds."""
    longest = max(summary.values(summary.cases, Measure(TOTAL)))
    medians = [float(np.median(own)) for own in _durations(summary) if len(own)]
    is_brief = longest < _BRIEF_SECONDS or np.median(medians or [0]) < 60
    return ("seconds", 1) if is_brief else ("minutes", 60)


def _durations(summary: Summary) -> Iterator[Floats]:
    for name in summary.names:
        values = summary.values(summary.cases, Measure(name))
        yield values[values > 0]


def result_tables(summary: Summary, compared: Differences | None) -> list[Table]:
    """Return a table of durations and, within phases, one for each kind of measure."""
    unit, seconds = time_unit(summary)
    whole = [measure for measure in summary.measures if not measure.within]
    tables = [_table(f"Duration, in {unit}", whole, seconds, summary, compared)]
    if summary.within:
        phase = summary.within.track
        titles = {
            "seconds": f"Time within each {phase}, in {unit}",
            "count": f"Number of appearances within each {phase}",
            "first": f"First appearance within each {phase}, in {unit} from the recording's start",
        }
        occurring = [
            (name, within)
            for name in summary.names
            for within in summary.phases
            if summary.values(summary.cases, Measure(name, within)).any()
        ]
        for kind in KINDS:
            measures = [Measure(name, within, kind) for name, within in occurring]
            scale = 1 if kind == "count" else seconds
            tables.append(_table(titles[kind], measures, scale, summary, compared))
    return tables


def table_note(summary: Summary, compared: Differences | None) -> str:
    note = "Each cell is a median, with its quartiles. A case that lacks a class counts with 0"
    note += ", except for the first appearance." if summary.within else "."
    if compared:
        note += f" The difference is of the means, {compared.second} less {compared.first}."
        if compared.tests:
            note += (
                " Its 95% interval and p are Welch's, and Holm's p allows for "
                f"{counted(compared.tests, 'test')}."
            )
        else:
            note += " Welch's test needs two cases in each group, and values that vary within one."
        if compared.has_rank_tests:
            note += (
                f" The rank test (Mann-Whitney) is not swayed by one extreme case. {RANK_METHOD}"
            )
    return note


def _table(
    title: str,
    measures: Sequence[Measure],
    scale: int,
    summary: Summary,
    compared: Differences | None,
) -> Table:
    groups = summary.groups_and_all
    header = ["", "Cases with it", *(f"{name} (n={len(own)})" for name, own in groups.items())]
    if compared:
        header += ["Difference (95% interval)", "p", "Holm's p", "Rank p"]
    rows = []
    for measure in measures:
        seconds = summary.values(summary.cases, measure._replace(kind="seconds"))
        name = summary.title(measure.name)
        row = [
            f"{name} in {measure.within}" if measure.within else name,
            f"{np.count_nonzero(seconds)} of {len(seconds)}",
            *(_median(summary, cases, measure, scale) for cases in groups.values()),
        ]
        rows.append(row + _comparison(compared.rows[measure], scale) if compared else row)
    return Table(title, header, rows)


def _median(summary: Summary, cases: Sequence[Case], measure: Measure, scale: int) -> str:
    if not len(values := summary.values(cases, measure)):
        return "n/a"
    low, median, high = np.percentile(values / scale, [25, 50, 75])
    return f"{median:.1f} ({low:.1f}-{high:.1f})"


def _comparison(row: Difference, scale: int) -> list[str]:
    text = "n/a" if row.difference is None else f"{row.difference / scale:+.1f}"
    if row.low is not None and row.high is not None:
        text += f" ({row.low / scale:+.1f} to {row.high / scale:+.1f})"
    return [text, *map(_p_value, (row.p, row.p_holm, row.p_rank))]


def _p_value(p: float | None) -> str:
    if p is None:
        return "n/a"
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def case_tables(summary: Summary) -> list[Table]:
    """Return the cases that count, with what each rests on, and those that were excluded."""
    rows = []
    for case in summary.cases:
        rests_on = "A person's labels"
        if case.source == "model":
            rests_on = "Unchecked predictions"
        elif case.source != "labels":
            rests_on = f"Labels, and {case.predicted / 60:.1f} minutes of unchecked predictions"
        doubts = [f"Doubtful: {case.doubt}"] if case.doubt else []
        if case.partial:
            doubts.append(f"Not whole: {case.partial}")
        facts = (case.facts.get(fact, "") for fact in summary.columns)
        rows.append([case.name, *facts, rests_on, ". ".join(doubts)])
    columns = (fact.capitalize() for fact in summary.columns)
    tables = [Table("Included", ["Case", *columns, "Rests on", "To check"], rows)]
    if summary.exclusions:
        rows = [[own.case, f"{own.kind.capitalize()}: {own.reason}"] for own in summary.exclusions]
        tables.append(Table("Excluded", ["Case", "Reason"], rows))
    return tables
