"""An evaluation's folder: its results, its predictions and its report. No torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from spirit.data.lineage import Seen
from spirit.data.splits import SEEN
from spirit.errors import InputError, first_line, log
from spirit.evaluation.predictions.about import About
from spirit.evaluation.predictions.scores import Prediction, Scores
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Rules
from spirit.evaluation.scoring import FORMAT, VERSION, Evaluation, names_of
from spirit.storage.files import check_format, read_json, replacing, write_json
from spirit.storage.runs.folder import Run

RESULTS, REPORT, PREDICTIONS = "results.json", "report.html", "predictions"
# What the model gave besides its predictions, which the field's formats have no room for.
OTHER_OUTPUTS = "other-outputs.npz"
# The swept keys that only repeat an experiment.
REPEATS = ("train.seed", "data.fold", "data.held_out", "data.split_seed")


def write_predictions(folder: Path, evaluation: Evaluation) -> None:
    """Write the predictions that were scored, as `spirit predict` does, and the other outputs."""
    task, origin, pairs = evaluation.task, evaluation.origin, evaluation.pairs
    label_fps = pairs[0].video.label_fps or 1
    scores = {
        p.video.id: Scores(p.video.numbers, p.video.seconds, np.asarray(p.scores), label_fps)
        for p in pairs
    }
    counts = dict(zip(evaluation.class_names, origin.train_counts, strict=False))
    classes = evaluation.classes.only(task.track)
    seen = Seen(list(origin.trained_on), list(origin.selected_on))
    about = About(classes, label_fps, origin.mode, train_counts=counts, seen=seen)
    task.write_predictions(folder / PREDICTIONS, scores, about)
    arrays: dict[str, Any] = {
        f"{name}/{pair.video.id}": values
        for pair in pairs
        for name, values in pair.other_outputs.items()
    }
    with replacing(folder / OTHER_OUTPUTS) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def write_results(
    folder: Path,
    title: str,
    evaluation: Evaluation,
    training_log: Sequence[Mapping[str, Any]] = (),
    mistakes: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Write the results, and the report on them."""
    from spirit.evaluation.reports.report import write_report

    write_json(folder / RESULTS, evaluation.results)
    write_report(folder / REPORT, title, evaluation, training_log, mistakes)
    log.info("Report: %s", folder / REPORT)


def read_results(path: Path) -> Results:
    results = read_json(path)
    check_format(path, results, FORMAT, VERSION)
    return results


def with_other_outputs(folder: Path, id: str, prediction: Prediction) -> Prediction:
    """Add what an evaluation's folder holds besides a video's prediction, if it holds any."""
    if not (path := folder / OTHER_OUTPUTS).is_file():
        return prediction
    try:
        with np.load(path) as arrays:
            names = [key.partition("/")[0] for key in arrays if key.partition("/")[2] == id]
            outputs = {name: arrays[f"{name}/{id}"] for name in names}
    except (ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path}: is damaged ({first_line(error)}); delete it") from None
    fitting = {name: rows for name, rows in outputs.items() if len(rows) == len(prediction)}
    return replace(prediction, other_outputs=fitting)


def run_results(run: Run, part: str | None, rules: Rules) -> Results:
    """Return a run's stored evaluation, by default the one that ended its training."""
    part = part or run.about.get("evaluated") or "test"
    path = run.evaluation(part + rules.suffix) / RESULTS
    if not path.exists():
        raise InputError(
            f"{run.folder}: has not been evaluated on its {part} videos with these options. First "
            f"run `spirit eval {run.folder} --split {part}` with the same options"
        )
    # The run may have been moved, and its results may have neither name.
    results = read_results(path)
    if "dataset" not in results and not run.ensemble:
        results |= names_of(run.folder, run.config.data)
    if part == "test" and (seen := run.evaluation(SEEN + rules.suffix) / RESULTS).exists():
        results[SEEN] = read_results(seen)
    return results | {"run": str(run.folder.resolve())}


def sweep_rows(sweep: Run, name: str, part: str | None, rules: Rules) -> dict[str, list[Results]]:
    """Return a sweep's results by row. Its seeds and folds share a row, by default named `name`."""
    rows = defaultdict(list)
    for member, choices in sweep.rows:
        if not member.exists:
            raise InputError(
                f"{sweep.folder}: is not finished; go on with "
                f"`spirit train {sweep.folder} --resume`"
            )
        words = [
            value if isinstance(value, str) else f"{key}={value}"
            for key, value in choices.items()
            if key not in REPEATS
        ]
        rows[" + ".join(words) or name].append(run_results(member, part, rules))
    return dict(rows)


def stored_results(run: Run, part: str | None, rules: Rules) -> Results:
    """Return what `train` and `eval` print.

    That of a sweep has its `rows` and, if only its folds differ, their results together.
    """
    if not run.rows:
        return run_results(run, part, rules)
    found: Results = {"rows": sweep_rows(run, run.folder.absolute().name, part, rules)}
    path = run.evaluation((part or "test") + rules.suffix) / RESULTS
    if path.exists() and "folds" in (together := read_results(path)):
        found["all_folds"] = together | {"run": str(run.folder.resolve())}
    return found
