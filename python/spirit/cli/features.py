"""`spirit features`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from spirit.cli import options
from spirit.errors import InputError, log, some


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("inputs", metavar="INPUT...", type=options.PATH, nargs=-1, required=True)
@click.option("--out", type=options.PATH, required=True, help="A folder for <video>.npz.")
@options.join
@options.folder_fps
@options.device
@options.trust_code
@options.overwrite
def features(run: Path, inputs: tuple[Path, ...], out: Path, join: bool, **given: Any) -> None:
    """Write what a run's backbone makes of each second, as `features` beside `seconds`.

    Each INPUT is a video, a folder of frames, or a folder of those.

    \b
    Example:
      spirit features runs/phases case1.mp4 case2.mp4 --out features/
    """
    from spirit.data.unlabelled import find_inputs
    from spirit.inference.features import write_features

    named = find_inputs(inputs, join)
    failed = write_features(run, named, out, **given)
    if len(failed) < len(named):
        log.info("Features: %s", out)
    if failed:
        raise InputError(f"failed, as described above: {some(failed, 20)}")
