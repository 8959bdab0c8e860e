"""`spirit predict` and `spirit challenge`."""

from __future__ import annotations

import os
from typing import Any

import click

from spirit.cli import options


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("inputs", metavar="INPUT...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out",
    type=options.PATH,
    required=True,
    help="FILE.json or FILE.csv; for phases also a folder of <video>-phase.txt and doubts.csv.",
)
@options.ensemble
@click.option("--segments", type=options.PATH, help="A CSV file of segments with their times.")
@click.option("--overlay", type=options.PATH, help="A folder for videos that show the predictions.")
@click.option("--attention", type=options.PATH, help="A folder for attention maps.")
@click.option(
    "--at",
    type=int,
    multiple=True,
    metavar="FRAME",
    help="The frame to map; by default the most confident.",
)
@click.option(
    "--look-every",
    type=options.Number(0, 1000, min_open=True),
    metavar="SECONDS",
    help="Encode one frame in this many seconds, and every second only near a predicted change. "
    "It is faster, but may miss brief phases. By default every second is encoded.",
)
@options.show_out_of_body
@options.threshold
@options.join
@options.folder_fps
@options.device
@options.trust_code
@options.overwrite
def predict(**given: Any) -> None:
    """Predict once a second, without labels.

    RUN is a run folder or just its weights file. Each INPUT is a video, a folder of frames, or a
    folder of those. That folder's videos.csv may say which files make one recording.

    \b
    Examples:
      spirit predict runs/s case1.mp4 case2.mp4 --out scores.json --segments segments.csv
      spirit predict runs/phases case1.mp4 --out phases/ --overlay shown/
    """
    from spirit.study.predict import predict

    predict(**given, echo=click.echo)


@click.command()
@click.argument("run", type=options.PATH)
@click.option(
    "--data",
    type=options.PATH,
    default="/data/MultiBypass-4C-T40",
    help="Holds videos/<id>/000000.jpg.",
)
@click.option("--out", type=options.PATH, default="/results/multibypass_triplet_predictions.json")
@options.ensemble
@options.device
@options.trust_code
@options.overwrite
def challenge(**given: Any) -> None:
    """Predict for the MultiBypassTriplets2026 challenge.

    Every frame gets 85 scores, from itself and earlier frames alone. It reads no label, and uses
    no network. If the machine's GPU cannot be used, it takes the CPU.

    \b
    Example:
      spirit challenge /weights/weights.safetensors
    """
    os.environ["HF_HUB_OFFLINE"] = "1"
    from spirit.tools.challenge import challenge

    challenge(**given)
