"""`spirit summary`."""

from __future__ import annotations

from typing import Any

import click

from spirit.cli import options


@click.command()
@click.argument("sources", metavar="SOURCE...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out", type=options.PATH, required=True, help="A folder for the page, figures and CSV files."
)
@click.option("--task", type=options.TASK, help="What to measure. By default, the phases.")
@click.option(
    "--within", metavar="TRACK", help="Also measure within each class of this track, such as phase."
)
@click.option(
    "--by",
    metavar="COLUMN",
    help="Group the cases by a column of videos.csv. Two groups are also compared.",
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="COLUMN",
    help="Copy this column of videos.csv into the results too; may be repeated.",
)
@click.option(
    "--videos", type=options.PATH, help="A table of videos, if it is not the study's videos.csv."
)
@click.option("--format", type=options.FORMAT, default="table", help="The layout of labels.")
@options.corrections
@click.option("--allow-partial", is_flag=True, help="Count cases that were only partly labelled.")
@options.overrides
@options.overwrite
def summary(**given: Any) -> None:
    """Summarise a study in one page: its cases, a table, figures and a methods paragraph.

    SOURCE is a dataset, its config, a label file, or what `spirit predict` wrote: its --segments
    file, or its folder of phases. Name two if phases and events are in different places. The videos
    of data.drop are left out.

    \b
    Examples:
      spirit summary recordings --by surgeon --out summary
      spirit summary recordings --task events --within phase --by level --out tools
      spirit summary phases --corrections recordings --set 'data.drop=["case7"]' --out summary
    """
    from spirit.study.summary.summarise import summary

    click.echo(summary(**given))
