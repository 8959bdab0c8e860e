"""Ensembles: several runs whose scores are averaged. One's folder names its members' folders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from spirit.config.plugins.trust import portable
from spirit.data.labels.classes import difference
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.models.card import Card
from spirit.storage.runs.folder import Run, weights_of

# The scores next to 0 and 1 in float32, whose logits are finite.
_EXTREMES = float(np.finfo(np.float32).tiny), 1 - float(np.finfo(np.float32).epsneg)


@dataclass(frozen=True)
class Ensemble:
    """The weights files of one or more models, and what of theirs is averaged."""

    weights: Sequence[Path]
    average: str = "scores"

    @classmethod
    def of(cls, paths: Sequence[Path]) -> Ensemble:
        """Take runs, weights files and ensembles' folders. The first says how to average."""
        weights = []
        for run in (Run(path.expanduser()) for path in paths):
            members = [run.folder / name for name in run.ensemble.get("members", [])]
            weights += [weights_of(folder) for folder in members or [run.folder]]
        return cls(weights, Run(paths[0].expanduser()).ensemble.get("average", "scores"))

    @property
    def protocol(self) -> dict[str, object]:
        """What the results say of an ensemble. Of one model, nothing."""
        if len(self.weights) < 2:
            return {}
        members = [path.resolve().parent.name for path in self.weights]
        return {"ensemble": {"members": members, "average": self.average}}

    def check(self, cards: Sequence[Card]) -> None:
        """Refuse members that do not predict the same classes."""
        first = cards[0]
        for path, card in zip(self.weights, cards, strict=True):
            cause: str | None = f"{card.task} against {first.task}"
            if portable(card.task) == portable(first.task):
                cause = task_named(first.task).difference(card.classes, first.classes)
            if card.label_fps != first.label_fps:
                cause = f"{card.label_fps} predictions a second against {first.label_fps}"
            if card.further == first.further:
                for track in first.further:
                    cause = cause or difference(card.classes, first.classes, track)
            else:
                cause = f"the further tracks {card.further} against {first.further}"
            if cause:
                raise InputError(f"{path}: cannot be averaged with {self.weights[0]}: {cause}")

    def combine(
        self, scores: Sequence[NDArray[np.float32]], exclusive: bool
    ) -> NDArray[np.float32]:
        """Average the members' [N, C] scores. `exclusive` ones sum to 1 in each row.

        A row is all zeros, which is no class, where that holds for most members.
        """
        # The share of the members that give each row a class.
        share = np.any(scores, axis=2).mean(axis=0, dtype=np.float32)[:, None] if exclusive else 1
        if self.average == "scores" or len(scores) == 1:
            scale = np.where(share >= 0.5, 1 / np.maximum(share, 0.5), 0)
            return np.mean(scores, axis=0) * scale.astype(np.float32)
        bounded = np.clip(np.array(scores, np.float64), *_EXTREMES)
        if exclusive:
            probabilities = softmax(np.log(bounded).mean(axis=0), axis=1)
            return np.where(share >= 0.5, probabilities, 0).astype(np.float32)
        return expit(logit(bounded).mean(axis=0)).astype(np.float32)
