"""`spirit train` and `spirit eval`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import spirit
from spirit.cli import options
from spirit.cli.results import print_results
from spirit.errors import is_first_process, log


class Training(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped option is a `train` that left no model, too."""
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            from spirit.storage.runs.latest import note_attempt

            note_attempt()
            raise


@click.command(cls=Training)
@click.argument("config")
@click.option("--out", type=options.PATH, help="The run folder. The default is a new one in runs/.")
@options.overrides
@click.option(
    "--resume",
    is_flag=True,
    help="Continue the run in --out. Without --out, continue this config's latest run.",
)
@options.trust_code
@options.as_json
def train(config: str, as_json: bool, **given: Any) -> None:
    """Train a model, and print its results on the held-out videos.

    CONFIG is a TOML file, or the name of a shipped config such as demo. With --resume, it may also
    be a run's folder.

    \b
    Examples:
      spirit train demo
      spirit train allcenters --set data.root=/data/multibypass --out runs/s --resume
      torchrun --nproc-per-node 4 -m spirit train my.toml
    """
    from spirit.evaluation.rules import Rules
    from spirit.evaluation.stored_results import stored_results
    from spirit.storage.runs.folder import Run

    run = Run(spirit.train(config, **given).folder)
    if not is_first_process():
        return
    if not all(member.about["evaluated"] for member, _ in run.rows or [(run, {})]):
        log.info(
            "The model is trained. It was not evaluated, as there are no test or validation videos"
        )
    else:
        print_results(stored_results(run, None, Rules()), as_json)


@click.command("eval")
@click.argument("path", metavar="[RUN]", type=options.PATH, required=False)
@click.option("--split", type=options.PART, default="test", help="Which videos.")
@options.overrides
@options.rules
@options.by
@options.ensemble
@click.option("--out", type=options.PATH, help="Where to write; by default RUN/eval/SPLIT.")
@click.option(
    "--mistakes",
    type=click.IntRange(0, 500),
    default=0,
    metavar="COUNT",
    help="Put the frames of the most confident mistakes in the report. They are patient images.",
)
@options.show_out_of_body
@options.trust_code
@options.overwrite
@options.as_json
def evaluate(path: Path | None, by: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Evaluate a run, and write its predictions and an HTML report.

    RUN is a run, an ensemble or a weights file; by default that of the last `train` from here.

    \b
    Examples:
      spirit eval
      spirit eval runs/s --by class --no-nulls
      spirit eval runs/s --set data.root=/data/other-hospital
    """
    from spirit.storage.runs.latest import last_trained

    if not path:
        path = last_trained().folder
        log.info("Run: %s", path)
    if results := spirit.evaluate(path, **given):
        print_results(results, as_json, by)
