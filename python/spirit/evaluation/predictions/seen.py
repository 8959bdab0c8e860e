"""Which of our own predictions are of recordings that their model has learnt from."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from spirit.data.lineage import Seen
from spirit.data.readers.phase_file import ENDING
from spirit.evaluation.predictions.about import read_about
from spirit.evaluation.predictions.scores import Scores
from spirit.storage.manifest import manifest_in, record_of


def seen_in(predictions: Path | Mapping[str, Scores]) -> Seen:
    """Return those recordings, under the names that the predictions give them."""
    if isinstance(predictions, Mapping):
        own = {name: next(iter(s.about.values())).lineage for name, s in predictions.items()}
        return Seen(
            sorted(name for name, lineage in own.items() if lineage.trained_on),
            sorted(name for name, lineage in own.items() if lineage.selected_on),
        )
    if not (about := read_about(predictions)):
        return Seen()
    records = manifest_in(predictions) if predictions.is_dir() else [record_of(predictions)]
    ids = {
        name: [origin.content]
        for record in records
        if record and (not predictions.is_dir() or record.name.endswith(ENDING))
        for name, origin in record.recordings.items()
    }
    return about.lineage.among(ids) | about.seen
