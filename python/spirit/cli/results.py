"""`spirit score`, `spirit compare` and `spirit table`. None imports torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import spirit
from spirit.cli import options

_split = click.option(
    "--split", type=options.PART, help="Which evaluation of a run; by default test."
)
_reading = options.together(
    click.option(
        "--overlap",
        is_flag=True,
        help="Score only the frames with both a label and a prediction, and count the rest.",
    ),
    click.option(
        "--phases-as",
        type=click.Choice(["names", "ids", "ids-from-1"]),
        help="What predicted phases are, where a file could be read two ways.",
    ),
    click.option("--task", type=options.TASK, help="What is predicted, if the files do not say."),
)


def print_results(results: dict[str, Any], as_json: bool, by: tuple[str, ...] = ()) -> None:
    """Print one evaluation, or the rows of a table."""
    from spirit.evaluation.reports.terminal import groups_text, results_text

    if as_json:
        options.print_json(results)
    elif "all_folds" in results or "rows" not in results:
        click.echo(results_text(results.get("all_folds", results), by))
    else:
        click.echo(groups_text(results["rows"], results.get("differences")))


@click.command()
@click.argument("predictions", type=options.PATH)
@options.labels(required=True)
@options.rules
@_reading
@options.by
@click.option("--report", type=options.PATH, help="Also write an HTML report to this file.")
@options.overwrite
@options.as_json
def score(predictions: Path, by: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Score anyone's predictions against labels.

    PREDICTIONS is whatever `spirit predict` wrote, others' JSON, or a folder of <video>-phase.txt,
    .npy or .npz files. --set data.test=[...] chooses the videos. To tell rare triplets from
    frequent ones, list the training videos with --set data.train=[...].

    \b
    Examples:
      spirit score predictions.json --data /data/CholecT50 --format cholect50
      spirit score phases/ --data /data/cholec80 --format cholec80 --relaxed 10
      spirit score arrays/ --data /data/CholecT45 --format cholect45 --overlap
    """
    print_results(spirit.score(predictions, **given), as_json, by)


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@click.option("--metric", help="Such as i, iv or f1; by default ivt, or accuracy.")
@_split
@options.labels(required=False)
@options.rules
@_reading
@options.as_json
def compare(a: Path, b: Path, as_json: bool, **given: Any) -> None:
    """Test whether A and B differ, over videos, folds and seeds.

    Each is a run, a sweep, one row of a sweep (SWEEP:ROW), an evaluation's folder or, with --data
    and --format, predictions. With one seed on a side, the test compares trained models. To
    compare two methods, give each several seeds.

    \b
    Examples:
      spirit compare runs/ts runs/s
      spirit compare runs/heads:spirit runs/heads:flat
      spirit compare runs/s theirs.json --data /data/multibypass --format multibypass
    """
    from spirit.evaluation.reports.comparison import comparison_text
    from spirit.evaluation.reports.protocol import names_text

    outcome = spirit.compare(a, b, **given)
    if as_json:
        options.print_json(outcome)
        return
    datasets = names_text([{"dataset": dataset} for dataset in outcome["datasets"] if dataset])
    parts = f"A: {a}\nB: {b}\n{datasets}", comparison_text(outcome), "\n".join(outcome["cautions"])
    click.echo("\n\n".join(filter(None, parts)))


@click.command()
@click.argument("paths", metavar="RUN...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out",
    type=options.PATH,
    help="A folder for the table as Markdown, CSV and LaTeX, and for plots.",
)
@click.option("--mean", metavar="NAME", help="Average all into one row of this name, as for folds.")
@click.option("--against", metavar="ROW", help="Test each row's main metric against this row's.")
@_split
@options.labels(required=False)
@options.rules
@_reading
@options.overwrite
@options.as_json
def table(paths: tuple[Path, ...], as_json: bool, **given: Any) -> None:
    """Set runs, sweeps or predictions side by side.

    A sweep's seeds and folds share a row, with mean and standard deviation.

    \b
    Example:
      spirit table runs/crossval runs/crossval-ts --out paper/
    """
    print_results(spirit.table(paths, **given), as_json)
