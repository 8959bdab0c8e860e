"""Phases: one class for each moment of an operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.readers.phase_file import ENDING
from spirit.data.readers.phase_values import Spelling
from spirit.data.records import Classes
from spirit.evaluation.predictions.about import About
from spirit.evaluation.predictions.arrays import array_files, read_array
from spirit.evaluation.predictions.phases import phase_files, read_phases, write_phases
from spirit.evaluation.predictions.scores import PredictionSource, Scores
from spirit.evaluation.predictions.triplets import json_source, json_width
from spirit.evaluation.tasks.base import Task
from spirit.evaluation.tasks.phases.presentation import PhasePresentation
from spirit.evaluation.tasks.phases.scored import ScoredAsPhases


class Phases(ScoredAsPhases, Task):
    track = "phase"
    is_exclusive = True
    two_stage = True
    presentation = PhasePresentation(track)
    folder_files = f"*{ENDING}"

    def validation_score(self, videos: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
        """The mean accuracy over videos."""
        return float(np.mean([np.mean(logits.argmax(axis=1) == ids) for ids, logits in videos]))

    def reads(self, path: Path) -> bool:
        return bool(phase_files(path) or array_files(path)) or path.is_file()

    def fits(self, path: Path, classes: Classes) -> bool:
        """An array holds scores, or one id for each frame."""
        if not (files := array_files(path)):
            count = len(classes.phases)
            return json_width(path) == count and len(classes.names("event")) != count
        _, values = read_array(next(iter(files.values())))
        row_shape = values.shape[1:]
        return row_shape in ((), (1,), (len(classes.phases),))

    def open_predictions(
        self, path: Path, classes: Classes, spelling: Spelling | None
    ) -> PredictionSource:
        if files := phase_files(path) or array_files(path):
            return PredictionSource(
                list(files), lambda id: read_phases(files[id], classes.phases, spelling)
            )
        return json_source(path, len(classes.phases), self.name)

    def write_predictions(self, path: Path, videos: Mapping[str, Scores], about: About) -> None:
        write_phases(path, videos, about)
