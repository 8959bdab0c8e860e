"""`spirit compare` and `spirit table`: runs and anyone's predictions, side by side. No torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from spirit.data.unlabelled import Given, paths_in
from spirit.errors import log, show_notices
from spirit.evaluation.reports import differences
from spirit.evaluation.reports.comparison import compare_rows
from spirit.evaluation.reports.summaries import caution_lines
from spirit.evaluation.score import scoring_of
from spirit.evaluation.stored_results import grouped, one_method
from spirit.storage.outputs import writing_folder
from spirit.storage.runs.folder import Run
from spirit.storage.runs.trained import Location


def _repeat_notices(members: list[dict[str, Any]], scoring: dict[str, Any]) -> None:
    """Give the notices that stored results came with. Predictions have just given theirs."""
    for results in members:
        if not scoring.get("data") or Run(Path(results.get("run", ""))).exists:
            for notice in results["protocol"].get("notices", ()):
                log.warning("%s", notice)


def compare(
    a: Location, b: Location, *, metric: str | None = None, split: str | None = None, **scoring: Any
) -> dict[str, Any]:
    """Test whether two methods differ, and return what `spirit compare --json` prints.

    Args:
        a: A run, a sweep of seeds and folds, one row of a sweep as `"SWEEP:ROW"`, an evaluation's
            folder or, with `data` and `format`, predictions.
        b: The same, for the other side.
        metric: Such as "i", "iv" or "f1"; by default the task's main one.
        split: Which evaluation of a run; by default the one that ended its training.
        **scoring: The arguments of `spirit.score`, from `data` to `task`.
    """
    show_notices()
    how = scoring_of(**scoring)
    first, second = (one_method(path, split, *how) for path in paths_in([a, b]))
    _repeat_notices([*first, *second], scoring)
    return differences.compare(first, second, metric) | {
        "runs": [results.get("run") for results in (*first, *second)],
        "datasets": [results.get("dataset") for results in (*first, *second)],
        "cautions": caution_lines({"A": first, "B": second}).strip().splitlines(),
    }


def table(
    runs: Given,
    *,
    out: Location | None = None,
    mean: str | None = None,
    against: str | None = None,
    split: str | None = None,
    overwrite: bool = False,
    **scoring: Any,
) -> dict[str, Any]:
    """Set runs side by side, and return what `spirit table --json` prints.

    That is `{"rows": {name: [results, ...]}}`. A sweep's seeds and folds share a row.

    Args:
        runs: Runs, sweeps, evaluations' folders or, with `data` and `format`, predictions.
        out: A folder for the table as Markdown, CSV and LaTeX, and for plots.
        mean: Put them all in one row of this name, as for folds.
        against: Test each row against the one of this name, under the key `differences`.
        split: Which evaluation of a run; by default the one that ended its training.
        overwrite: Replace files in `out` that `table` did not write.
        **scoring: The arguments of `spirit.score`, from `data` to `task`.
    """
    show_notices()
    groups = dict(grouped(paths_in(runs), split, *scoring_of(**scoring)))
    _repeat_notices([results for members in groups.values() for results in members], scoring)
    if mean:
        groups = {mean: [results for members in groups.values() for results in members]}
    tested = compare_rows(groups, against) if against else None
    if out:
        from spirit.evaluation.reports.report import TABLE_FILES, write_tables

        folder = Path(out).expanduser()
        with writing_folder("table", folder, TABLE_FILES, overwrite, paths_in(runs)):
            write_tables(folder, groups, tested)
        log.info("Tables and plots: %s", out)
    return {"rows": groups} | ({"differences": tested} if tested else {})
