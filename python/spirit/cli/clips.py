"""`spirit clips`."""

from __future__ import annotations

from typing import Any

import click

from spirit.cli import options

SECONDS = options.Number(0)


@click.command()
@click.argument("source", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="A folder for the clips.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="NAME",
    help="Cut the stretches with this label; may be repeated. Without one, whole recordings.",
)
@click.option("--before", type=SECONDS, default=0, metavar="S", help="Start this much earlier.")
@click.option("--after", type=SECONDS, default=0, metavar="S", help="End this much later.")
@click.option(
    "--recordings",
    type=options.PATH,
    multiple=True,
    help="The videos or their folder, if they are not beside the labels or have been moved.",
)
@click.option("--key", type=options.PATH, help="Where the key goes; by default OUT-key.csv.")
@click.option("--format", type=options.FORMAT, default="table", help="The layout of labels.")
@options.corrections
@options.join
@options.show_out_of_body
@options.overrides
@options.overwrite
def clips(**given: Any) -> None:
    """Cut labelled or predicted stretches, for an audit or a partner.

    SOURCE is a dataset, its config, a label file, or what `spirit predict` wrote: its folder of
    phases, or its --segments file. Clips have the recording's own frames, with those out of the
    body hidden, and no sound, metadata or name. The key to their names is written outside the
    folder. The videos of data.drop are left out.

    \b
    Examples:
      spirit clips recordings --label clipping --before 10 --after 10 --out audit
      spirit clips phases --out partner
    """
    from spirit.study.clips import clips

    clips(**given, echo=options.print_path)
