"""What the tasks whose classes may overlap share: validation by AP, and their prediction files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.datasets.readers.phase_values import Spelling
from spirit.datasets.records import Classes
from spirit.evaluation.metrics import average_precision, overall
from spirit.predictions.arrays import array_files, read_array
from spirit.predictions.phases import phase_files
from spirit.predictions.scores import Scores
from spirit.predictions.sources import Source
from spirit.predictions.triplets import json_source, json_width, read_triplet_array
from spirit.tasks.base import Task


class OverlappingTask(Task):
    """Predictions are the challenge's JSON file, or an array [frames, C] for each video."""

    def validation_score(self, videos: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
        return overall(np.array([average_precision(truth, logits) for truth, logits in videos]))

    def reads(self, path: Path) -> bool:
        return not phase_files(path) and (path.is_file() or bool(array_files(path)))

    def fits(self, path: Path, classes: Classes) -> bool:
        if files := array_files(path):
            first = read_array(next(iter(files.values())))[1]
            return first.shape[1:] == (len(self.class_names(classes)),)
        return json_width(path) == len(self.class_names(classes))

    def open_predictions(self, path: Path, classes: Classes, spelling: Spelling | None) -> Source:
        count = len(self.class_names(classes))
        if files := array_files(path):
            return Source(list(files), lambda id: read_triplet_array(files[id], count, self.name))
        return json_source(path, count, self.name)

    def write_predictions(
        self, path: Path, videos: Mapping[str, Scores], classes: Classes, online: bool
    ) -> None:
        self.write_json(path.with_suffix(".json"), videos, classes, online)
