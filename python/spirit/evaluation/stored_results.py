"""Finding the results that `spirit compare` and `spirit table` set side by side. No torch."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from spirit.config.schema import Data
from spirit.data.splits import SEEN
from spirit.errors import InputError, some
from spirit.evaluation.reports.results import FORMAT, VERSION, Results, names_of
from spirit.evaluation.rules import Rules
from spirit.evaluation.score import STRICT, Reading, score_files
from spirit.storage.files import check_format, read_json
from spirit.storage.runs.folder import Run

REPEATS = ("train.seed", "data.fold", "data.held_out", "data.split_seed")


def read_results(path: Path) -> Results:
    results = read_json(path)
    check_format(path, results, FORMAT, VERSION)
    return results


def run_results(run: Run, part: str | None, rules: Rules) -> Results:
    """Return a run's stored evaluation, by default the one that ended its training."""
    part = part or run.about.get("evaluated") or "test"
    path = run.evaluation(part + rules.suffix) / "results.json"
    if not path.exists():
        raise InputError(
            f"{run.folder}: has no such evaluation yet; make it with "
            f"`spirit eval {run.folder} --split {part}` and the same options"
        )
    # The run may have been moved, and its results may have neither name.
    results = read_results(path)
    if "dataset" not in results and not run.ensemble:
        results |= names_of(run.folder, run.config.data)
    if part == "test" and (seen := run.evaluation(SEEN + rules.suffix) / "results.json").exists():
        results[SEEN] = read_results(seen)
    return results | {"run": str(run.folder.resolve())}


def results_of(
    path: Path, part: str | None, data: Data, rules: Rules, reading: Reading = STRICT
) -> Results:
    """Take a run, an evaluation's folder or results.json or, with `data.root`, predictions."""
    if (run := Run(path)).exists:
        return run_results(run, part, rules)
    if (path / "results.json").is_file():
        return read_results(path / "results.json")
    if (
        path.is_file()
        and path.stat().st_size < 1 << 24
        and path.suffix == ".json"
        and read_json(path).get("format") == FORMAT
    ):
        return read_results(path)
    if path.exists() and not data.root:
        raise InputError(
            f"{path}: to score predictions, name their labels with --data and --format"
        )
    return score_files(path, data, rules, reading).results


def row_name(choices: dict[str, object], default: str) -> str:
    """Name a sweep's member without what only repeats it, so that repeats share a row."""
    kept = {key: value for key, value in choices.items() if key not in REPEATS}
    words = [value if isinstance(value, str) else f"{key}={value}" for key, value in kept.items()]
    return " + ".join(words) or default


def grouped(
    paths: Sequence[Path], part: str | None, data: Data, rules: Rules, reading: Reading = STRICT
) -> dict[str, list[Results]]:
    """Return the rows of a table. A sweep's seeds and folds share a row."""
    groups = defaultdict(list)
    paths = list({path.resolve(): path for path in paths}.values())
    short = [path.absolute().name.removesuffix(".json") for path in paths]
    for path, name in zip(paths, short, strict=True):
        name = name if short.count(name) == 1 else str(path)
        members = Run(path).rows
        for member, choices in members:
            row = row_name(choices, name)
            row = f"{name}: {row}" if len(paths) > 1 and row != name else row
            if not member.exists:
                raise InputError(
                    f"{path}: is not finished; go on with `spirit train {path} --resume`"
                )
            groups[row].append(run_results(member, part, rules))
        if not members:
            groups[name].append(results_of(path, part, data, rules, reading))
    return groups


def one_method(
    path: Path, part: str | None, data: Data, rules: Rules, reading: Reading = STRICT
) -> list[Results]:
    """Return one method's seeds and folds. `SWEEP:ROW` names a row of a sweep that has several."""
    text, row = str(path), None
    for colon in () if path.exists() else (k for k, sign in enumerate(text) if sign == ":"):
        if Run(Path(text[:colon])).rows:
            path, row = Path(text[:colon]), text[colon + 1 :].strip()
            break
    groups = grouped([path], part, data, rules, reading)
    if row is None and len(groups) == 1:
        return next(iter(groups.values()))
    if row not in groups:
        example = shlex.quote(f"{path}:{next(iter(groups))}")
        raise InputError(f"{path}: name one of its rows, as in {example}: {some(groups, 20)}")
    return groups[row]
