"""`spirit review`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from spirit.cli import options
from spirit.config.plugins.registries import TASKS
from spirit.errors import InputError, log, some


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("inputs", metavar="VIDEO...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out", type=options.PATH, required=True, help="A folder for the page, or one to add to."
)
@options.labels(required=False)
@click.option("--no-labels", is_flag=True, help="Do not show the labels of the run's dataset.")
@options.show_out_of_body
@options.threshold
@options.join
@options.folder_fps
@options.device
@options.trust_code
@options.overwrite
def review(run: Path, inputs: tuple[Path, ...], join: bool, **wanted: Any) -> None:
    """Write a page on which a surgeon checks and corrects predictions.

    It opens from disk, needs no network, and saves a CSV that trains as it is. The folder holds
    patient images: a small copy of each VIDEO, with its out-of-body frames hidden. Labels are
    shown if the run's dataset has them, or if --data names some.

    \b
    Examples:
      spirit review runs/phases case7.mp4 case8.mp4 --out review/
      spirit review runs/phases case7.mp4 --out review/ --data labels.xlsx --format table
    """
    from spirit.evaluation.score import scoring_of
    from spirit.study.review import folder as api

    labels = scoring_of(*map(wanted.pop, ("data", "format", "overrides")))[0]
    request = api.Request(run, data=labels, **wanted)
    if request.no_labels and request.data.root:
        raise click.UsageError("--no-labels and --data do not go together")
    _write_page(partial(api.review, request), inputs, join, request.out)


@click.command()
@click.argument("inputs", metavar="VIDEO...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--classes",
    type=options.PATH,
    required=True,
    help="A classes.json, or a text file with one phase on each line.",
)
@click.option(
    "--out", type=options.PATH, required=True, help="A folder for the page, or one to add to."
)
@click.option("--task", type=click.Choice(list(TASKS.built_in)), help="If the file lists several.")
@click.option("--label-fps", type=click.IntRange(1, 120), default=1, help="Labels per second.")
@options.show_out_of_body
@options.join
@options.overwrite
def label(inputs: tuple[Path, ...], join: bool, **wanted: Any) -> None:
    """Write a page on which a surgeon labels recordings, with no model.

    It is the page of `spirit review`: it opens from disk, and saves a CSV that trains as it is.
    The folder holds patient images.

    \b
    Example:
      spirit label case1.mp4 case2.mp4 --classes classes.json --out labelling/
    """
    from spirit.study import label as api

    _write_page(partial(api.label, api.Request(**wanted)), inputs, join, wanted["out"])


def _write_page(
    write: Callable[[Any], list[Any]], inputs: tuple[Path, ...], join: bool, out: Path
) -> None:
    from spirit.data.unlabelled import find_inputs
    from spirit.study.review.folder import PAGE

    named = find_inputs(inputs, join)
    if len(named) > len(inputs) and not join:
        log.info("Each video is reviewed apart. If a folder's files are one operation, add --join")
    failed = write(named)
    if len(failed) < len(named):
        log.warning("%s: holds patient images; keep it as you do the recordings", out)
        log.info("Open this in a browser:")
        click.echo(out / PAGE)
    if failed:
        raise InputError(f"failed, as described above: {some(failed, 20)}")
