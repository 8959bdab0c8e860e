"""`spirit agreement`."""

from __future__ import annotations

from typing import Any

import click

from spirit.cli import options


@click.command()
@click.argument("source", type=options.PATH)
@click.option("--task", type=options.TASK, help="What to compare. By default, the phases.")
@click.option("--out", type=options.PATH, help="A folder for a page with tables and timelines.")
@click.option(
    "--settle",
    type=options.PATH,
    help="A folder for a review page, on which somebody settles the differences.",
)
@options.show_out_of_body
@options.as_json
@options.overrides
@options.overwrite
def agreement(as_json: bool, **given: Any) -> None:
    """Compare the people who labelled the same videos.

    It gives Cohen's kappa, each class's difference in duration and boundaries, and the raters'
    timelines side by side. SOURCE is a dataset, its config, or a label file. A rater is a name that
    was typed in the review page, a name in a column `annotator`, or else a file.

    \b
    Examples:
      spirit agreement recordings --out agreement
      spirit agreement recordings --task events --settle settling
    """
    from spirit.study.agreement.compare import agreement

    results = agreement(**given, echo=None if as_json else click.echo)
    if as_json:
        options.print_json(results)
