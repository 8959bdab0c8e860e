"""Recording in a stage's model which recordings each of its parts has learnt from."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from spirit.config.plugins.trust import portable
from spirit.data.corpus import Corpus
from spirit.data.lineage import Lineage, ModelLineage
from spirit.data.sampling import source_of
from spirit.models.card import read_card
from spirit.models.recogniser import Recogniser
from spirit.models.weights import checksum
from spirit.storage.runs.folder import Run
from spirit.storage.runs.lineage import (
    features_lineage,
    ids_of,
    joint_lineage,
    lineage_of,
    run_lineage,
)
from spirit.training.objectives.base import Objective

PARTS = ("backbone", "head")


def checksums(model: Recogniser) -> dict[str, str]:
    return {part: checksum(model.get_submodule(part)) for part in PARTS}


def stage_lineage(
    objective: Objective,
    before: dict[str, str],
    start: Path | None,
    teachers: Sequence[Path],
    corpus: Corpus,
    run: Run,
) -> ModelLineage:
    """Return the lineage that a stage's model has once it is trained.

    Args:
        objective: It has been made, and its training loop has not begun.
        before: The model's `checksums` from before the objective was made, which may have fitted
            a part in closed form.
        start: The weights that the model started from.
    """
    model, inherited = objective.model, _inherited(objective.model, start)
    backbone = inherited.backbone | features_lineage(corpus.dataset.videos.values())
    new = _own_videos(objective, corpus, run) | joint_lineage(teachers)
    if objective.on_top:
        return ModelLineage(backbone, inherited.head, inherited.sequence | new)

    stepped = {p for p in objective.module.parameters() if p.requires_grad and objective.steps}
    is_fitted = {part: now != before[part] for part, now in checksums(model).items()}
    head = inherited.head
    if is_fitted["head"] and not model.head.takes_steps:
        # A fit in closed form leaves nothing of the head that it started from.
        head = new
    elif is_fitted["head"] or stepped.intersection(model.head.parameters()):
        head |= new
    if is_fitted["backbone"] or stepped.intersection(model.backbone.parameters()):
        # Its gradients pass through the head.
        backbone |= new | head
    return ModelLineage(backbone, head, inherited.sequence)


def _inherited(model: Recogniser, start: Path | None) -> ModelLineage:
    """Return the lineage of the parts that a model has taken over from its start."""
    if not (start and (lineage := lineage_of(start))):
        return ModelLineage()
    has_same_head = portable(read_card(start).model.head) == portable(model.card.model.head)
    head = lineage.head if has_same_head else Lineage()
    return ModelLineage(lineage.backbone, head, lineage.sequence if model.sequences else Lineage())


def _own_videos(objective: Objective, corpus: Corpus, run: Run) -> Lineage:
    """Return the stage's videos. Any that were dropped or mended on the way count too."""
    fps = corpus.config.data.fps
    train, val = (
        [id for video in corpus.videos(part) for id in ids_of(source_of(video, fps))]
        for part in ("train", "val")
    )
    own = Lineage.of(train, val) | run_lineage(run)
    validates = type(objective).validate is not Objective.validate
    has_epochs = objective.steps and any(p.requires_grad for p in objective.module.parameters())
    if validates and has_epochs and objective.train.select == "val":
        return own
    return Lineage(own.trained_on)
