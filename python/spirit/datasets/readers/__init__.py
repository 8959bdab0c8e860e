"""One reader per format, each with its options and its published splits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spirit.config.formats import READERS
from spirit.config.options import parse_options
from spirit.config.schema import Data
from spirit.datasets.origins import dataset_need
from spirit.datasets.records import UNLABELLED, Classes, Dataset, Video
from spirit.errors import InputError, Lacking, log

# Options that may be written as `data.KEY`, and not only as `data.format_options.KEY`.
SHORT_KEYS = ("classes", "columns", "steps")


def reader_options(data: Data) -> dict[str, Any]:
    """Gather the options for a config's reader.

    A short key that it has no use for is not refused, since a config may inherit one.
    """
    declared = READERS.find(data.format).Options.model_fields
    options = {}
    for key in SHORT_KEYS:
        if value := getattr(data, key):
            if key in declared:
                options[key] = value
            else:
                log.warning("data.%s: not used by the %s format", key, data.format)
    return options | data.format_options


def read_labels(
    root: Path | None,
    format: str,
    options: Mapping[str, Any] | None = None,
    model_classes: Classes | None = None,
) -> Dataset:
    """Read every label file under `root`. Faults in them are kept in the dataset's problems."""
    kind = READERS.find(format)
    reader = kind(parse_options(kind.Options, options or {}, "data.format_options"), model_classes)
    if root is None or not root.exists():
        raise Lacking(dataset_need(root, format))
    dataset = Dataset(root, format, default_split=reader.default_split)
    with dataset.collecting():
        reader.read(dataset)
    if not dataset.ids and not any(problem.is_error for problem in dataset.problems):
        need = dataset_need(root, format, f"has no {format} labels")
        left_out = [problem.message for problem in dataset.distinct_problems()[:5]]
        raise Lacking(need._replace(cures=(*left_out, *need.cures)))
    broken = {problem.video for problem in dataset.problems if problem.is_error}
    for id in sorted(dataset.videos.keys() - broken):
        with dataset.collecting(id):
            dataset.videos[id] = _validated(id, dataset.videos.pop(id), dataset.classes)
    dataset.splits = reader.splits(dataset)
    return dataset


def _validated(id: str, video: Video, classes: Classes) -> Video:
    """Make arrays of a reader's labels, and refuse those that would train on the wrong frames."""

    def require(holds: object, rule: str) -> None:
        if not holds:
            raise InputError(f"{video.label_file}: its reader gave {id} faulty labels: {rule}")

    def integers(values: Any, name: str) -> np.ndarray:
        array = np.asarray(values)
        require(array.ndim == 1, f"{name} must be a flat list")
        require(array.dtype.kind in "iu" or not array.size, f"{name} must be integers")
        return array.astype(np.int64, copy=False)

    require(video.id == id, f"its id is {video.id}")
    numbers = integers(video.numbers, "numbers")
    require((np.diff(numbers, prepend=-1) > 0).all(), "numbers must ascend, from 0 or above")
    video = replace(video, numbers=numbers)
    require((video.phases is None) == (not classes.phases), "phases go with classes.phases")
    if video.phases is not None:
        phases = integers(video.phases, "phases")
        require(len(phases) == len(numbers), "phases needs one id for each of numbers")
        known = (phases >= UNLABELLED) & (phases < len(classes.phases))
        require(known.all(), f"phases must be ids from 0 to {len(classes.phases) - 1}, or -1")
        video = replace(video, phases=phases)
    require((video.triplets is None) == (not classes.ontology), "triplets go with classes.ontology")
    if classes.ontology:
        triplets = np.asarray(video.triplets, bool)
        shape = (len(numbers), len(classes.ontology.triplets))
        require(triplets.shape == shape, f"triplets must have the shape {shape}")
        video = replace(video, triplets=triplets)
    require((video.events is None) == (not classes.events), "events go with classes.events")
    if classes.events:
        events = np.asarray(video.events)
        shape = (len(numbers), len(classes.events))
        require(events.shape == shape, f"events must have the shape {shape}")
        is_unlabelled = (events == UNLABELLED).all(axis=1, keepdims=True)
        require((is_unlabelled | (events == 0) | (events == 1)).all(), "events must be 0 or 1")
        video = replace(video, events=events.astype(np.int8, copy=False))
    return video
