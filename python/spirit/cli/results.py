"""`spirit score`, `spirit compare` and `spirit table`. None imports torch."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spirit
from spirit.cli import options
from spirit.errors import log

if TYPE_CHECKING:
    from spirit.api.score import Reading
    from spirit.config.schema import Data
    from spirit.evaluation.rules import Rules
    from spirit.reports.comparison import Groups
    from spirit.reports.results import Results

_part = click.option(
    "--split", "part", type=options.PART, help="Which evaluation of a run; by default test."
)


def _reading(command: options.Command) -> options.Command:
    """Add the ways to read others' predictions, which the command gets as `reading`."""

    @click.option(
        "--overlap",
        is_flag=True,
        help="Score only the frames with both a label and a prediction, and count the rest.",
    )
    @click.option(
        "--phases-as",
        type=click.Choice(["names", "ids", "ids-from-1"]),
        help="What predicted phases are, where a file could be read two ways.",
    )
    @functools.wraps(command)
    def wrapped(overlap: bool, phases_as: Any, **others: Any) -> Any:
        from spirit.api.score import Reading

        return command(reading=Reading(overlap, phases_as), **others)

    return wrapped


def print_results(results: Results, as_json: bool, by: tuple[str, ...] = ()) -> None:
    from spirit.reports.summaries import as_text

    if as_json:
        options.print_json(results)
    else:
        click.echo(as_text(results, by))


def print_groups(groups: Groups, as_json: bool) -> None:
    from spirit.reports.comparison import runs_table
    from spirit.reports.results import names_text
    from spirit.reports.summaries import caution_lines

    if as_json:
        options.print_json({"rows": groups})
    else:
        names = names_text([results for members in groups.values() for results in members])
        click.echo(f"{runs_table(groups).text()}\n\n{names}".rstrip() + caution_lines(groups))


@click.command()
@click.argument("predictions", type=options.PATH)
@options.labels(required=True)
@options.rules
@_reading
@options.by
@click.option("--report", type=options.PATH, help="Also write an HTML report to this file.")
@options.overwrite
@options.as_json
def score(
    predictions: Path,
    data: Data,
    rules: Rules,
    reading: Reading,
    by: tuple[str, ...],
    report: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Score anyone's predictions against labels.

    PREDICTIONS is a JSON file of triplet or event scores, or a folder of <video>-phase.txt, .npy
    or .npz files. --set data.test=[...] chooses the videos. To tell rare triplets from frequent
    ones, list the training videos with --set data.train=[...].

    \b
    Examples:
      spirit score predictions.json --data /data/CholecT50 --format cholect50
      spirit score phases/ --data /data/cholec80 --format cholec80 --relaxed 10
      spirit score arrays/ --data /data/CholecT45 --format cholect45 --overlap
    """
    results = spirit.score(
        predictions,
        data=data.root or "",
        format=data.format,
        overrides={"data": data.model_dump(mode="json", exclude_unset=True, exclude_none=True)},
        **rules.arguments,
        overlap=reading.overlap,
        phases_as=reading.phases_as,
        report=report,
        overwrite=overwrite,
    )
    print_results(results, as_json, by)


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@click.option("--metric", help="Such as i, iv or f1; by default ivt, or accuracy.")
@_part
@options.labels(required=False)
@options.rules
@_reading
@options.as_json
def compare(
    a: Path,
    b: Path,
    metric: str | None,
    part: str | None,
    data: Data,
    rules: Rules,
    reading: Reading,
    as_json: bool,
) -> None:
    """Test whether A and B differ, video by video.

    Each is a run, an evaluation's folder or, with --data and --format, predictions.

    \b
    Examples:
      spirit compare runs/ts runs/s
      spirit compare runs/s theirs.json --data /data/multibypass --format multibypass
    """
    from spirit.api.stored_results import results_of
    from spirit.reports import comparison
    from spirit.reports.results import names_text
    from spirit.reports.summaries import caution_lines

    first, second = (results_of(path, part, data, rules, reading) for path in (a, b))
    outcome = comparison.compare(first, second, metric)
    outcome["runs"] = [results.get("run") for results in (first, second)]
    outcome["datasets"] = [results.get("dataset") for results in (first, second)]
    if as_json:
        options.print_json(outcome)
    else:
        text = comparison.comparison_text(outcome) + caution_lines({"A": [first], "B": [second]})
        datasets = names_text([results | {"run": None} for results in (first, second)])
        click.echo(f"A: {a}\nB: {b}\n{datasets}\n\n{text}")


@click.command()
@click.argument("paths", metavar="RUN...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out",
    type=options.PATH,
    help="A folder for the table as Markdown, CSV and LaTeX, and for plots.",
)
@click.option("--mean", metavar="NAME", help="Average all into one row of this name, as for folds.")
@_part
@options.labels(required=False)
@options.rules
@_reading
@options.overwrite
@options.as_json
def table(
    paths: tuple[Path, ...],
    out: Path | None,
    mean: str | None,
    part: str | None,
    data: Data,
    rules: Rules,
    reading: Reading,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Set runs, sweeps or predictions side by side.

    A sweep's seeds and folds share a row, with mean and standard deviation.

    \b
    Example:
      spirit table runs/crossval runs/crossval-ts --out paper/
    """
    from spirit.api.stored_results import grouped

    groups = grouped(paths, part, data, rules, reading)
    if mean:
        groups = {mean: [results for members in groups.values() for results in members]}
    print_groups(groups, as_json)
    if out:
        from spirit.files.outputs import writing_folder
        from spirit.reports.report import TABLE_FILES, write_tables

        with writing_folder("table", out, TABLE_FILES, overwrite, paths):
            write_tables(out, groups)
        log.info("Tables and plots: %s", out)
