"""`spirit compare` and `spirit table`: runs and anyone's predictions, side by side. No torch."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spirit.data.sources.arguments import Given, paths_in
from spirit.errors import InputError, log, show_notices, some
from spirit.evaluation import differences
from spirit.evaluation.reports.cautions import caution_lines
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Rules
from spirit.evaluation.score import Scoring, score_against_labels, scoring_of
from spirit.evaluation.scoring import FORMAT
from spirit.evaluation.stored_results import RESULTS, read_results, run_results, sweep_rows
from spirit.evaluation.tasks import task_named
from spirit.storage.files import read_json
from spirit.storage.outputs import writing_folder
from spirit.storage.runs.folder import Run
from spirit.storage.runs.trained import Location

# A JSON file that is larger than this holds predictions, and is not read twice to find that out.
_LARGEST_RESULTS = 16 << 20


def compare(
    a: Location, b: Location, *, metric: str | None = None, split: str | None = None, **scoring: Any
) -> dict[str, Any]:
    """Test whether two sides differ, and return what `spirit compare --json` prints.

    The result's `claim` says what was tested: "methods" if both sides have several seeds, and
    otherwise "trained models".

    Args:
        a: A run, a sweep of seeds and folds, one row of a sweep as `"SWEEP:ROW"`, an evaluation's
            folder or, with `data` and `format`, predictions.
        b: The same, for the other side.
        metric: Such as "i", "iv" or "f1"; by default the task's main one.
        split: Which evaluation of a run; by default the one that ended its training.
        **scoring: The arguments of `spirit.score`, from `data` to `task`.

    Raises:
        InputError: A side cannot be read, or the two were not scored on the same videos.
    """
    show_notices()
    options = scoring_of(**scoring)
    first, second = (_one_row(path, split, options) for path in paths_in([a, b]))
    return differences.compare(first, second, metric) | {
        "runs": [results.get("run") for results in (*first, *second)],
        "datasets": [results.get("dataset") for results in (*first, *second)],
        "cautions": caution_lines({"A": first, "B": second}),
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

    Raises:
        InputError: A run cannot be read, or the runs have different tasks.
    """
    show_notices()
    rows = _rows(paths_in(runs), split, scoring_of(**scoring))
    if mean:
        rows = {mean: [results for members in rows.values() for results in members]}
    tested = differences.compare_rows(rows, against) if against else None
    if out:
        from spirit.evaluation.reports.paper import TABLE_FILES, write_tables

        folder = Path(out).expanduser()
        with writing_folder("table", folder, TABLE_FILES, overwrite, paths_in(runs)):
            write_tables(folder, rows, tested)
        log.info("Tables and plots: %s", out)
    return {"rows": rows} | ({"differences": tested} if tested else {})


def _rows(paths: Sequence[Path], part: str | None, options: Scoring) -> dict[str, list[Results]]:
    """Return the rows of a table. Each path makes one, and a sweep may make several."""
    rows = {}
    paths = list({path.resolve(): path for path in paths}.values())
    short_names = [path.absolute().name.removesuffix(".json") for path in paths]
    for path, short_name in zip(paths, short_names, strict=True):
        name = short_name if short_names.count(short_name) == 1 else str(path)
        if not (stored := _stored_rows(path, name, part, options)):
            rows[name] = [score_against_labels(path, options).results]
        for row, members in stored.items():
            members = [_of_task(results, options.task, path) for results in members]
            rows[f"{name}: {row}" if len(paths) > 1 and row != name else row] = members
            for results in members:
                for notice in results["protocol"].get("notices", ()):
                    log.warning("%s", notice)
    return rows


def _of_task(results: Results, task: str | None, path: Path) -> Results:
    """Return the results of the track that `--task` names, or else those of the first track."""
    if not task:
        return results
    further = [own for own in results.get("tracks", {}).values() if own]
    by_task = {own["protocol"]["task"]: own for own in (results, *further)}
    if (name := task_named(task).name) not in by_task:
        raise InputError(f"{path}: has no results for {name}, only for {some(by_task)}")
    return by_task[name] | {key: results[key] for key in ("run", "dataset") if key in results}


def _stored_rows(
    path: Path, name: str, part: str | None, options: Scoring
) -> dict[str, list[Results]]:
    """Read a sweep, a run, an evaluation's folder or its results. Predictions give nothing."""
    run = Run(path)
    if run.rows:
        return sweep_rows(run, name, part, options.rules)
    if run.exists:
        return {name: [run_results(run, part, options.rules)]}
    if (path / RESULTS).is_file():
        return {name: [_under(options.rules, path / RESULTS)]}
    is_json = path.suffix == ".json" and path.is_file()
    may_be_results = is_json and path.stat().st_size < _LARGEST_RESULTS
    if may_be_results and read_json(path).get("format") == FORMAT:
        return {name: [_under(options.rules, path)]}
    if path.exists() and not options.data.root:
        raise InputError(
            f"{path}: is not a run. If it holds predictions, name their labels with --data and "
            "--format"
        )
    return {}


def _under(rules: Rules, path: Path) -> Results:
    """Read stored results, which cannot be changed to follow the options that were given."""
    results = read_results(path)
    protocol = results["protocol"]
    stored = Rules(
        nulls=protocol.get("null_triplets", True),
        starter_kit=protocol["name"] == "starter-kit",
        tolerance=protocol.get("tolerance_seconds", 0),
        background=tuple(sorted(protocol.get("background", ()))) if rules.background else (),
    )
    if rules.suffix and rules.suffix != stored.suffix:
        raise InputError(
            f"{path}: was scored with other options than these. Run `spirit eval` with the same "
            "options, and name the run in place of this evaluation"
        )
    return results


def _one_row(path: Path, part: str | None, options: Scoring) -> list[Results]:
    """Return one side's seeds and folds. `SWEEP:ROW` names a row of a sweep that has several."""
    path, row = _sweep_and_row(path)
    rows = _rows([path], part, options)
    if row is None and len(rows) == 1:
        return next(iter(rows.values()))
    if row not in rows:
        example = shlex.quote(f"{path}:{next(iter(rows))}")
        raise InputError(f"{path}: name one of its rows, as in {example}: {some(rows, 20)}")
    return rows[row]


def _sweep_and_row(path: Path) -> tuple[Path, str | None]:
    """Cut `SWEEP:ROW` in two. Either of them may hold a colon itself."""
    if not path.exists():
        pieces = str(path).split(":")
        for count in range(1, len(pieces)):
            if Run(sweep := Path(":".join(pieces[:count]))).rows:
                return sweep, ":".join(pieces[count:]).strip()
    return path, None
