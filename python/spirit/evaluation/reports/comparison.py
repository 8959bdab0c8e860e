"""Several evaluations side by side: means over seeds or folds, and gaps between centres."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from spirit.errors import InputError, some
from spirit.evaluation.reports.differences import compare, interval_text, left_out
from spirit.evaluation.reports.results import Results, presentation_of, task_of
from spirit.evaluation.tables import Cell, Score, Table

# Rows of a table: each a name, and the evaluations that are averaged in it.
Groups = Mapping[str, Sequence[Results]]


def _over_repeats(values: Sequence[float | None]) -> Score:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return Score(None)
    return Score(float(np.mean(known)), float(np.std(known, ddof=1)) if len(known) > 1 else None)


def compare_rows(groups: Groups, against: str) -> dict[str, Results]:
    """Test each row against one of them."""
    if against not in groups:
        raise InputError(f"--against: {against!r} is no row; there are {some(groups, 20)}")
    return {name: compare(groups[name], groups[against]) for name in groups if name != against}


def _difference_cells(outcome: Results | None) -> list[Cell]:
    if not outcome:
        return ["", "", ""]
    return [Score(outcome["mean_difference"]), interval_text(outcome), f"{outcome['p_value']:.2g}"]


def runs_table(groups: Groups, differences: Mapping[str, Results] | None = None) -> Table:
    """One row per group: the mean, and the sample standard deviation over its members.

    Args:
        differences: What `compare_rows` gives, for three more columns.
    """
    tasks = sorted({task_of(results) for members in groups.values() for results in members})
    if len(tasks) > 1:
        raise InputError(f"results for {' and '.join(tasks)} cannot share a table")
    everyone = (results for members in groups.values() for results in members)
    if len(kinds := {tuple(results.get("metrics", ())) for results in everyone}) > 1:
        raise InputError(f"results with the metrics {some(sorted(kinds))} cannot share a table")
    rows: list[list[Cell]] = []
    for name, members in groups.items():
        numbers = [presentation_of(results).headline(results) for results in members]
        protocols = [results["protocol"] for results in members]
        scores = [_over_repeats([row[title] for row in numbers]) for title in numbers[0]]
        split = "official" if all(protocol["official"] for protocol in protocols) else "unofficial"
        # These go where the table goes, which its cautions do not.
        if any(protocol.get("selected_on") for protocol in protocols):
            split += ", selected the epoch"
        rules = protocols[0]["name"]
        if any(map(left_out, members)):
            rules += ", overlap only"
        tested = _difference_cells(differences.get(name)) if differences else []
        rows.append([name, *scores, *tested, len(members), protocols[0]["mode"], split, rules])
    titles = [*numbers[0], *(("Difference", "95% interval", "p") if differences else ())]
    return Table("", ["Run", *titles, "Runs", "Mode", "Split", "Protocol"], rows)


def gap_table(groups: Groups) -> Table | None:
    """Set each held-out centre's score beside that of the centres in its run's training."""
    rows: list[list[Cell]] = []
    for name, members in groups.items():
        pairs = defaultdict(list)
        for results in members:
            if seen := results.get("seen"):
                presentation = presentation_of(results)
                title = presentation.metrics[presentation.main_metric]
                scores = [presentation.headline(side)[title] for side in (seen, results)]
                pairs[results["protocol"]["split"].removeprefix("test of ")].append(scores)
        means = {split: np.array(seeds, float).mean(axis=0) for split, seeds in pairs.items()}
        if len(means) > 1:
            means["Mean"] = np.mean(list(means.values()), axis=0)
        for split, (known, unseen) in means.items():
            cells = [None if np.isnan(x) else x for x in (known, unseen, known - unseen)]
            rows.append([f"{name}: {split}" if len(groups) > 1 else split, *map(Score, cells)])
    return Table("", [f"{title}, %", "Seen", "Unseen", "Gap"], rows) if rows else None
