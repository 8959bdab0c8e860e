"""`spirit summary`."""

from __future__ import annotations

from pathlib import Path

import click

from spirit.cli import options
from spirit.errors import log


@click.command()
@click.argument("source", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="A folder for CSVs and a figure.")
@click.option(
    "--by",
    metavar="COLUMN",
    help="Group the cases by a column of videos.csv. Two groups are also compared.",
)
@click.option(
    "--videos", type=options.PATH, help="A table of each video's surgeon, centre or date."
)
@click.option("--format", type=options.FORMAT, default="table", help="The layout of labels.")
@click.option("--task", type=options.TASK, help="By default phases, if there are any.")
@options.corrections
@options.overrides
@options.overwrite
def summary(
    source: Path,
    out: Path,
    by: str | None,
    videos: Path | None,
    format: str,
    task: str | None,
    corrections: Path | None,
    overrides: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Give each phase's duration in each case, with its median and spread.

    SOURCE is a dataset, a label file, or what `spirit predict` wrote: its --segments file, or its
    folder of phases.

    \b
    Examples:
      spirit summary ~/recordings --by surgeon --out summary/
      spirit summary phases/ --videos videos.csv --by date --out summary/
    """
    from spirit.config.settings import for_dataset
    from spirit.study.summary import summarise as api
    from spirit.study.summary.group_differences import METHOD, differences

    options.refuse_unused(overrides, ["data"])
    data = for_dataset(source, format, overrides).data
    result = api.summary(data, task, by, videos, out, overwrite, corrections)
    click.echo("\n\n".join(table.text() for table in result.tables()))
    if compared := differences(result):
        click.echo(f"\n{compared.table().text()}\n{METHOD}")
    if result.caution:
        click.echo(f"\n{result.caution}")
    log.info("Wrote %s into %s", ", ".join([*api.FILES, *[api.DIFFERENCES] * bool(compared)]), out)
