"""Action triplets: any number of <instrument, verb, target> in each frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.classes import from_lists
from spirit.data.records import Classes, Video
from spirit.errors import InputError
from spirit.evaluation.metrics import average_precision, overall
from spirit.evaluation.pairs import Pair
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks.base import Task
from spirit.evaluation.tasks.triplets.metrics import project, triplet_results
from spirit.evaluation.tasks.triplets.presentation import TripletPresentation
from spirit.loader._labels import LEVELS


class Triplets(Task):
    track = "triplet"
    level = "ivt"
    presentation = TripletPresentation()

    def levels(self, classes: Classes) -> dict[str, list[str]]:
        if not classes.ontology:
            return {}
        return {level: classes.ontology.names(level) for level in LEVELS}

    def targets(self, video: Video, classes: Classes, level: str) -> NDArray[Any]:
        assert classes.ontology
        flags = video.flags(self.track, len(classes.ontology.triplets))
        return project(flags, classes.ontology, level)

    def classes_named(self, names: Sequence[str]) -> Classes:
        triplets = [[part.strip() for part in name.split(",")] for name in names]
        parts = (sorted({triplet[k] for triplet in triplets}) for k in range(3))
        lists = dict(zip(("instruments", "verbs", "targets"), parts, strict=True))
        return from_lists(lists | {"triplets": triplets}, "the predictions' columns")

    def loader_labels(
        self, video: Video, classes: Classes, levels: Sequence[str]
    ) -> dict[str, Any]:
        """The loader makes all six levels from each frame's triplet ids."""
        ids = [np.flatnonzero(row).tolist() for row in self.targets(video, classes, "ivt")]
        return {"triplets": ids, "ontology": classes.ontology}

    def head_for(self, name: str) -> str:
        return name

    def validation_score(self, videos: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
        return overall(np.array([average_precision(truth, logits) for truth, logits in videos]))

    def check_rules(self, rules: Rules) -> None:
        if rules.tolerance or rules.background:
            raise InputError("--relaxed and --background are for phases, and these are triplets")

    def results(
        self, pairs: Sequence[Pair], classes: Classes, rules: Rules, train_counts: Sequence[int]
    ) -> Results:
        assert classes.ontology
        return triplet_results(
            pairs,
            classes.ontology,
            nulls=rules.nulls,
            starter_kit=rules.starter_kit,
            train_counts=train_counts,
        )

    def segment_cells(self, classes: Classes) -> tuple[list[str], list[list[str]]]:
        ontology = classes.ontology
        assert ontology
        cells = [
            [ontology.instruments[i], ontology.verbs[v], ontology.targets[t]]
            for i, v, t in ontology.triplets
        ]
        return ["instrument", "verb", "target"], cells
