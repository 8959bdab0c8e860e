"""`spirit features`."""

from __future__ import annotations

from typing import Any

import click

from spirit.cli import options


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("inputs", metavar="INPUT...", type=options.PATH, nargs=-1, required=True)
@click.option("--out", type=options.PATH, required=True, help="A folder for <video>.npz.")
@options.join
@options.folder_fps
@options.device
@options.trust_code
@options.overwrite
def features(**given: Any) -> None:
    """Write what a run's backbone makes of each second, as `features` beside `seconds`.

    Each INPUT is a video, a folder of frames, or a folder of those.

    \b
    Example:
      spirit features runs/phases case1.mp4 case2.mp4 --out features/
    """
    from spirit.inference.features import write_features

    write_features(**given)
