"""One reader for each benchmark's layout, with its options and its published splits.

A new benchmark is a file here with a subclass of `base.Reader`, and a line in `READERS` in
`config/plugins/registries.py`. `cholect50.py` is a short one to copy. The files of an annotation
tool are read by `spirit.importers` instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from spirit.config.options import parse_options
from spirit.config.plugins.registries import READERS
from spirit.config.schema import Data
from spirit.data.checks.missing import missing_dataset, missing_labels
from spirit.data.features.files import is_features
from spirit.data.labels.classes import name_key
from spirit.data.records import MAX_CELLS, UNLABELLED, Classes, Dataset, Video, plural
from spirit.data.sources.layout import recordings
from spirit.errors import InputError, MissingPrerequisites, log, some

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
                log.warning(
                    "data.%s is ignored, because the %s format has no use for it", key, data.format
                )
    if "fps" in declared and data.root and data.fps != data.label_fps:
        from spirit.data.readers.action_segmentation import has_layout

        # That layout has a line of labels for each row of features.
        if has_layout(data.root):
            options["fps"] = data.fps
    return options | data.format_options


def read_labels(
    root: Path | None,
    format: str,
    options: Mapping[str, Any] | None = None,
    model_classes: Classes | None = None,
    with_predictions: bool = False,
) -> Dataset:
    """Read every label file under `root`. Faults in them are kept in the dataset's problems."""
    kind = READERS.find(format)
    reader = kind(parse_options(kind.Options, options or {}, "data.format_options"), model_classes)
    if root is None or not root.exists():
        raise MissingPrerequisites(missing_dataset(root, format))
    dataset = Dataset(root, format, default_split=reader.default_split)
    reader.with_predictions = with_predictions
    with dataset.collecting():
        reader.read(dataset)
    _set_predictions_aside(dataset)
    _pass_over_features(dataset)
    if not dataset.ids and not any(problem.is_error for problem in dataset.problems):
        prerequisite = missing_dataset(root, format, f"has no labels in the {format} format")
        left_out = [problem.message for problem in dataset.distinct_problems()[:5]]
        if format == "table" and root.is_dir() and any(recordings(root)):
            prerequisite = missing_labels(root)
        raise MissingPrerequisites(prerequisite._replace(cures=(*left_out, *prerequisite.cures)))
    broken = {problem.video for problem in dataset.problems if problem.is_error}
    facts = with_distinct_cases({id: video.facts for id, video in dataset.videos.items()})
    for id, video in sorted(dataset.videos.items()):
        dataset.videos[id] = replace(video, facts=facts[id])
        if id not in broken:
            with dataset.collecting(id):
                _require_known_classes(id, video, dataset.classes)
    dataset.splits = reader.splits(dataset)
    return dataset


def _set_predictions_aside(dataset: Dataset) -> None:
    """Drop the tracks that no person has looked at, unless their predictions were asked for."""
    unchecked = []
    for id, video in list(dataset.videos.items()):
        predicted = [id for track in video.tracks.values() for id in track.ids[track.by_model]]
        if set(predicted) == {UNLABELLED}:
            unchecked.append(id)
        tracks = {n: t for n, t in video.tracks.items() if len(t.labels) or (t.ids >= 0).any()}
        dataset.videos[id] = replace(video, tracks=tracks)
        if not tracks:
            del dataset.videos[id]
    if unchecked:
        dataset.warn(
            f"{dataset.root}: stretches of {some(unchecked)} are a model's predictions that "
            "nobody has checked. Those are no labels, and are neither learnt nor scored"
        )


def _pass_over_features(dataset: Dataset) -> None:
    """Withdraw the notice that an array is not read, if it is named for a video that has labels."""
    labelled = {name_key(id) for id in dataset.videos}

    def holds_features(path: Path | None) -> bool:
        return path is not None and is_features(path) and name_key(path.stem) in labelled

    dataset.problems = [p for p in dataset.problems if not holds_features(p.unread)]


def _require_known_classes(id: str, video: Video, classes: Classes) -> None:
    if video.id != id:
        raise video.fault(f"its id is {video.id}, but it is stored under {id}")
    for name, track in video.tracks.items():
        count = len(classes.names(name))
        if not count and (track.ids != UNLABELLED).any():
            raise video.fault(f"it has {plural(name)}, and dataset.classes lists none")
        if track.width not in (None, count):
            raise video.fault(f"{plural(name)} must have a column for each of {count} classes")
        if ((track.ids < UNLABELLED) | (track.ids >= count)).any():
            raise video.fault(f"{plural(name)} must be ids from 0 to {count - 1}, or -1")
        if track.last_second * count > MAX_CELLS and track.frames is None:
            raise InputError(
                f"{video.label_file}: the seconds of {id} times its classes are past the limit of "
                f"{MAX_CELLS:,}"
            )


def with_distinct_cases(facts: Mapping[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Put the centre into the name of a case that several centres have, as each counts from 1."""
    centres = defaultdict(set)
    for known in facts.values():
        if "case" in known and "centre" in known:
            centres[name_key(known["case"])].add(name_key(known["centre"]))
    distinct = dict(facts)
    for id, known in facts.items():
        if "case" in known and len(centres[name_key(known["case"])]) > 1:
            distinct[id] = known | {"case": f"{known.get('centre', id)} {known['case']}"}
    return distinct
