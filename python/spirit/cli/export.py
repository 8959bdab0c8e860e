"""`spirit export`."""

from __future__ import annotations

from pathlib import Path

import click

from spirit.cli import options
from spirit.errors import log


@click.command()
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="The file to write, FILE.onnx.")
@options.trust_code
@options.overwrite
def export(run: Path, out: Path, trust_code: bool, overwrite: bool) -> None:
    """Write a model as one ONNX file, which needs neither torch nor this package.

    It holds the class names, takes a frame and a state, and gives scores and the next state.

    \b
    Example:
      spirit export runs/phases --out model.onnx
    """
    from spirit.api import export as api

    difference = api.export(run, out, trust_code, overwrite)
    megabytes = out.stat().st_size / 1e6
    log.info(
        "Wrote %s (%.1f MB); its scores are within %.1g of torch's", out, megabytes, difference
    )
