"""`spirit predict` and `spirit challenge`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spirit.cli import options
from spirit.errors import InputError, log, some

if TYPE_CHECKING:
    from spirit.inference.predict import Outcome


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
    "attention_frames",
    type=int,
    multiple=True,
    metavar="FRAME",
    help="The frame to map; by default the most confident.",
)
@click.option(
    "--look-every",
    type=options.Number(0, 1000, min_open=True),
    metavar="SECONDS",
    help="For hmm-ensemble: the time between its coarse looks; by default by its briefest phase.",
)
@options.show_out_of_body
@options.threshold
@options.join
@options.folder_fps
@options.device
@options.trust_code
@options.overwrite
def predict(
    run: Path, inputs: tuple[Path, ...], ensemble: tuple[Path, ...], join: bool, **wanted: Any
) -> None:
    """Predict once a second, without labels.

    RUN is a run folder or just its weights file. Each INPUT is a video, a folder of frames, or a
    folder of those. That folder's videos.csv may say which files make one recording.

    \b
    Examples:
      spirit predict runs/s case1.mp4 case2.mp4 --out scores.json --segments segments.csv
      spirit predict runs/phases case1.mp4 --out phases/ --overlay shown/
    """
    from spirit.data.unlabelled import find_inputs
    from spirit.evaluation.reports.summaries import timeline
    from spirit.evaluation.tables import one_line
    from spirit.evaluation.tasks import task_named
    from spirit.inference import predict as api

    outcome = api.predict_all(api.Request([run, *ensemble], **wanted), find_inputs(inputs, join))
    if task_named(outcome.card.task).is_exclusive:
        for id, scores in outcome.videos.items():
            title = f"{id} ({'online' if outcome.online else 'offline'})"
            click.echo(timeline(title, scores, outcome.names).text())
            doubt = outcome.doubt(id).text
            click.echo(f"To check: {one_line(doubt)}\n" if doubt else "")
    _conclude(outcome, wanted["out"])


def _conclude(outcome: Outcome, out: Path) -> None:
    if outcome.videos:
        further = f"; those of {some(outcome.card.further)} lie beside it" * bool(
            outcome.card.further
        )
        log.info("Predictions for %s: %s%s", some(outcome.videos), out, further)
    outcome.raise_failures()


@click.command()
@click.argument("run", type=options.PATH)
@click.option(
    "--data",
    "root",
    type=options.PATH,
    default="/data/MultiBypass-4C-T40",
    help="Holds videos/<id>/000000.jpg.",
)
@click.option("--out", type=options.PATH, default="/results/multibypass_triplet_predictions.json")
@options.ensemble
@options.device
@options.trust_code
@options.overwrite
def challenge(
    run: Path, root: Path, out: Path, ensemble: tuple[Path, ...], device: Any, **wanted: Any
) -> None:
    """Predict for the MultiBypassTriplets2026 challenge.

    Every frame gets 85 scores, from itself and earlier frames alone. It reads no label, and uses
    no network. If the machine's GPU cannot be used, it takes the CPU.

    \b
    Example:
      spirit challenge /weights/weights.safetensors
    """
    os.environ["HF_HUB_OFFLINE"] = "1"
    from spirit.data.classes import published
    from spirit.data.unlabelled import find_inputs
    from spirit.evaluation.tasks import task_named
    from spirit.inference import predict as api
    from spirit.models.card import open_card
    from spirit.storage.runs.ensembles import Ensemble

    card = open_card(Ensemble.of([run]).weights[0])
    task, theirs = task_named(card.task), published("multibypass").only("triplet")
    cause: str | None = f"it recognises {task.name}"
    if task.class_names(theirs):
        cause = task.difference(card.classes, theirs)
    if cause:
        raise InputError(f"{run}: does not predict the challenge's triplets: {cause}")
    if not (root / "videos").is_dir():
        raise InputError(f"{root / 'videos'}: no such folder; name the dataset with --data")
    from spirit.training.runtime.devices import gpu_fault

    # Nobody watches the organisers' server, where slow results are better than none.
    if device == "auto" and (fault := gpu_fault()):
        log.warning("Predicting on the CPU: %s", fault)
        device = "cpu"
    request = api.Request([run, *ensemble], out, folder_fps=1, device=device, **wanted)
    _conclude(api.predict_all(request, find_inputs([root / "videos"])), out)
