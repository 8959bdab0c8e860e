"""`spirit review` and `spirit label`."""

from __future__ import annotations

from typing import Any

import click

from spirit.cli import options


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
def review(**given: Any) -> None:
    """Write a page on which a surgeon checks and corrects predictions.

    It opens from disk, needs no network, and saves a CSV that trains as it is. The folder holds
    patient images: a small copy of each VIDEO, with its out-of-body frames hidden. Labels are
    shown if the run's dataset has them, or if --data names some.

    \b
    Examples:
      spirit review runs/phases case7.mp4 case8.mp4 --out review/
      spirit review runs/phases case7.mp4 --out review/ --data labels.xlsx --format table
    """
    from spirit.study.review.folder import review

    review(**given, echo=options.print_path)


@click.command()
@click.argument("inputs", metavar="VIDEO...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--classes",
    type=options.PATH,
    required=True,
    help="A classes.json, or a text file with one class on each line.",
)
@click.option(
    "--out", type=options.PATH, required=True, help="A folder for the page, or one to add to."
)
@click.option(
    "--task", type=options.TASK, help="What to label: events for tools. By default, phases."
)
@click.option("--label-fps", type=click.IntRange(1, 120), default=1, help="Labels per second.")
@options.show_out_of_body
@options.join
@options.overwrite
def label(**given: Any) -> None:
    """Write a page on which a surgeon labels recordings, with no model.

    It is the page of `spirit review`: it opens from disk, and saves a CSV that trains as it is.
    The folder holds patient images.

    \b
    Examples:
      spirit label case1.mp4 case2.mp4 --classes phases.txt --out labelling/
      spirit label case1.mp4 case2.mp4 --classes tools.txt --task events --out tools/
    """
    from spirit.study.label import label

    label(**given, echo=options.print_path)
