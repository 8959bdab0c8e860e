"""`spirit challenge`: the entry point for the MultiBypassTriplets2026 challenge."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from spirit.data.labels.classes import published
from spirit.errors import InputError, log
from spirit.evaluation.tasks import task_named
from spirit.models.card import open_card
from spirit.storage.runs.ensembles import Ensemble
from spirit.study.predict import predict


def challenge(
    run: Path,
    *,
    data: Path,
    out: Path,
    ensemble: Sequence[Path] = (),
    device: Literal["auto", "cpu", "cuda"] = "auto",
    overwrite: bool = False,
) -> None:
    """Predict every frame of the challenge's videos, with a model of the challenge's triplets.

    Args:
        run: A run, an ensemble or a weights file.
        data: The dataset, which holds videos/<id>/000000.jpg.
        out: The JSON file to write.
        ensemble: Further runs, whose scores are averaged with those of `run`.
        device: "auto" takes the CPU if the GPU cannot be used.
        overwrite: Replace a file that would otherwise be refused.
    """
    card = open_card(Ensemble.of([run]).weights[0])
    task, wanted = task_named(card.task), published("multibypass").only("triplet")
    cause: str | None = f"it recognises {task.name}"
    if task.class_names(wanted):
        cause = task.difference(card.classes, wanted)
    if cause:
        raise InputError(f"{run}: does not predict the challenge's triplets: {cause}")
    videos = data / "videos"
    if not videos.is_dir():
        raise InputError(f"{videos}: no such folder; name the dataset with --data")

    # Only now is torch imported, which takes seconds.
    from spirit.training.runtime.devices import gpu_fault

    # Nobody watches the organisers' server, where slow results are better than none.
    if device == "auto" and (fault := gpu_fault()):
        log.warning("Predicting on the CPU: %s", fault)
        device = "cpu"
    predict(
        run,
        videos,
        out=out,
        ensemble=ensemble,
        folder_fps=1,
        device=device,
        overwrite=overwrite,
        echo=print,
    )
