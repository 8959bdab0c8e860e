"""`spirit live`."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from spirit.cli import options


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("source")
@click.option("--input-format", help="FFmpeg's name for a format that cannot be told, as rawvideo.")
@click.option(
    "--input-option",
    "input_options",
    multiple=True,
    metavar="KEY=VALUE",
    help="An FFmpeg option of the device or format, as video_size=1280x720.",
)
@options.threshold
@options.device
@options.trust_code
def live(
    run: Path, source: str, input_format: str | None, input_options: tuple[str, ...], **wanted: Any
) -> None:
    """Predict as a video plays, and print a JSON line for each prediction.

    SOURCE is a capture device, a named pipe, a file, or - for standard input, at any frame rate.
    Frames are dropped if the model falls behind.

    \b
    Examples:
      spirit live runs/phases /dev/video0
      ffmpeg -re -i case1.mp4 -c:v copy -f nut - | spirit live runs/phases -
    """
    from spirit.inference.live import session
    from spirit.inference.live.source import LiveSource

    if not all("=" in option for option in input_options):
        raise click.UsageError("--input-option takes KEY=VALUE, as in video_size=1280x720")
    given = dict(option.split("=", 1) for option in input_options)
    opened = LiveSource(source, input_format, given)
    with closing(session.live(run, opened, **wanted)) as predictions:
        for prediction in predictions:
            click.echo(json.dumps(prediction))
