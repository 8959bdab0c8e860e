"""`spirit export` and `spirit share`."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from spirit.cli import options
from spirit.errors import log


@click.command()
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="The file to write, FILE.onnx.")
@options.trust_code
@options.overwrite
def export(run: Path, out: Path, overwrite: bool) -> None:
    """Write a model as one ONNX file, which needs neither torch nor this package.

    It holds the class names, takes a frame and a state, and gives scores and the next state.

    \b
    Example:
      spirit export runs/phases --out model.onnx
    """
    from spirit.inference.export import onnx_file as api

    difference = api.export(run, out, overwrite)
    megabytes = out.stat().st_size / 1e6
    log.info(
        "Wrote %s (%.1f MB); its scores are within %.1g of torch's", out, megabytes, difference
    )


@click.command()
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="A new folder.")
@click.option("--licence", "--license", required=True, help="As the Hub names it: cc-by-nc-4.0.")
@click.option("--data", default="", help="A sentence on the training data, for the model card.")
@options.trust_code
def share(run: Path, out: Path, licence: str, data: str) -> None:
    """Write a model's folder for the Hugging Face Hub, without any video's name, path or picture.

    Once it is uploaded, anyone can give hf://OWNER/NAME in place of a run.

    \b
    Example:
      spirit share runs/phases --out upload --licence cc-by-nc-4.0
    """
    from spirit.tools import share as api

    api.share(run, out, licence, data)
    click.echo(f"Read {out / 'README.md'}, and then: hf upload OWNER/NAME {shlex.quote(str(out))}")
