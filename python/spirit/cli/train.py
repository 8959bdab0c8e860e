"""`spirit train` and `spirit eval`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spirit.cli import options
from spirit.errors import InputError, log

if TYPE_CHECKING:
    from spirit.evaluation.results import Rules
    from spirit.runs.folder import Run


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


@click.command()
@click.argument("config")
@click.option("--out", type=options.PATH, help="The run folder; by default a new one in runs/.")
@options.overrides
@click.option("--resume", is_flag=True, help="Go on with the run in --out, or else the latest.")
@options.as_json
def train(
    config: str, out: Path | None, overrides: tuple[str, ...], resume: bool, as_json: bool
) -> None:
    """Train a config, and print its held-out results.

    CONFIG is a TOML file, the name of a shipped config or, with --resume, a run folder.

    \b
    Examples:
      spirit train demo
      spirit train allcenters --set data.root=/data/multibypass --out runs/s --resume
      torchrun --nproc-per-node 4 -m spirit train my.toml
    """
    from spirit.api import train as api
    from spirit.evaluation.results import Rules

    run = api.train(config, overrides, out, resume)
    if is_first_process():
        if all(member.about["evaluated"] for member, _ in run.members or [(run, {})]):
            _print_stored(run, None, Rules(), as_json)
        else:
            log.info("Trained. There are no validation or test videos to evaluate on")


def _print_stored(run: Run, part: str | None, rules: Rules, as_json: bool) -> None:
    from spirit.api.score import grouped, run_results
    from spirit.cli.results import print_groups, print_results
    from spirit.config.schema import Data

    if run.members:
        print_groups(grouped([run.folder], part, Data(), rules), as_json)
    else:
        print_results(run_results(run, part, rules), as_json)


@click.command("eval")
@click.argument("path", metavar="[RUN]", type=options.PATH, required=False)
@click.option("--split", "part", type=options.PART, default="test", help="Which videos.")
@options.overrides
@options.rules
@options.by
@click.option("--out", type=options.PATH, help="Where to write; by default RUN/eval/SPLIT.")
@click.option(
    "--mistakes",
    type=click.IntRange(0, 500),
    default=0,
    metavar="COUNT",
    help="Put the frames of the most confident mistakes in the report. They are patient images.",
)
@options.as_json
def evaluate(
    path: Path | None,
    part: str,
    overrides: tuple[str, ...],
    rules: Rules,
    by: tuple[str, ...],
    out: Path | None,
    mistakes: int,
    as_json: bool,
) -> None:
    """Evaluate a run, and write its predictions and an HTML report.

    RUN is a run folder or a weights file; by default the latest run started from here.

    \b
    Examples:
      spirit eval
      spirit eval runs/s --by class --no-nulls
      spirit eval runs/s --set data.root=/data/other-hospital
    """
    from spirit.api.evaluate import evaluate_stored
    from spirit.cli.results import print_results
    from spirit.runs.folder import Run, latest

    if not path:
        if not (last := latest()):
            raise InputError(
                "no run was started from this folder; name one, or try `spirit train demo`"
            )
        path = last.folder
        log.info("Run: %s", path)
    run = Run(path)
    if not (run.exists and run.members):
        if results := evaluate_stored(path, part, overrides, rules, out, mistakes):
            print_results(results, as_json, by)
        return
    if (
        out
        or any(setting.strip().startswith("data.") for setting in overrides)
        or "RANK" in os.environ
    ):
        raise InputError(
            f"{path}: is a sweep; for --out, other data or torchrun, name one of its runs"
        )
    if not run.about["finished"]:
        raise InputError(f"{path}: is not finished; go on with `spirit train {path} --resume`")
    for member, _ in run.members:
        evaluate_stored(member.folder, part, overrides, rules, None, mistakes)
    _print_stored(run, part, rules, as_json)
