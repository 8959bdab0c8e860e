"""Phases: one class for each second of an operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.datasets.readers.phase_file import ENDING
from spirit.datasets.readers.phase_values import Spelling
from spirit.datasets.records import UNLABELLED, Classes, Video
from spirit.errors import InputError
from spirit.evaluation.pairs import Pair
from spirit.evaluation.phase_presentation import PhasePresentation
from spirit.evaluation.phases import other_output_results, phase_results
from spirit.evaluation.results import Results, Rules
from spirit.predictions.arrays import array_files, read_array
from spirit.predictions.phases import phase_files, read_phases, write_phases
from spirit.predictions.scores import Scores
from spirit.predictions.sources import Source
from spirit.tasks.base import Task


class Phases(Task):
    name = "phases"
    level = "phase"
    exclusive = ("phase",)
    two_stage = True
    presentation = PhasePresentation()
    folder_files = f"*{ENDING}"

    def levels(self, classes: Classes, phase_head: bool = False) -> dict[str, list[str]]:
        return {"phase": list(classes.phases)} if classes.phases else {}

    def targets(self, video: Video, classes: Classes, level: str) -> NDArray[Any]:
        return np.full(len(video.numbers), UNLABELLED) if video.phases is None else video.phases

    def labelled(self, video: Video) -> Video:
        return video if video.phases is None else video.rows(video.phases != UNLABELLED)

    def validation_score(self, videos: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
        """The mean accuracy over videos."""
        return float(np.mean([np.mean(logits.argmax(axis=1) == ids) for ids, logits in videos]))

    def check_rules(self, rules: Rules) -> None:
        if rules.starter_kit or not rules.nulls:
            raise InputError("--protocol and --no-nulls are for triplets, and these are phases")

    def results(
        self, pairs: Sequence[Pair], classes: Classes, rules: Rules, train_counts: Sequence[int]
    ) -> Results:
        names, tolerance = classes.phases, rules.tolerance
        results = phase_results(pairs, names, tolerance=tolerance, train_counts=train_counts)
        if "clip" in pairs[0].heads:
            results["clip_classifier"] = other_output_results(pairs, "clip", names, tolerance)
        return results

    def reads(self, path: Path) -> bool:
        return bool(phase_files(path) or array_files(path))

    def fits(self, path: Path, classes: Classes) -> bool:
        """An array holds scores, or one id for each frame."""
        first = read_array(next(iter(array_files(path).values())))[1]
        return first.shape[1:] in ((), (1,), (len(classes.phases),))

    def open_predictions(self, path: Path, classes: Classes, spelling: Spelling | None) -> Source:
        files = phase_files(path) or array_files(path)
        return Source(list(files), lambda id: read_phases(files[id], classes.phases, spelling))

    def write_predictions(
        self, path: Path, videos: Mapping[str, Scores], classes: Classes, online: bool
    ) -> None:
        for id, scores in videos.items():
            write_phases(path, id, scores, classes.phases, online)

    def segment_cells(self, classes: Classes) -> tuple[list[str], list[list[str]]]:
        return ["phase"], [[name] for name in classes.phases]
