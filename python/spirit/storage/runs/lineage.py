"""Finding out whether a stored model has learnt from the videos that it is to be tested on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from spirit.config.stages import selects_by_validation
from spirit.data.corpus import Corpus
from spirit.data.features.files import is_features
from spirit.data.features.origins import read_origin
from spirit.data.lineage import Lineage, ModelLineage, Seen
from spirit.data.records import Dataset, Video
from spirit.data.sampling import content_id
from spirit.data.sources.joined import Source
from spirit.errors import InputError
from spirit.models.card import read_card
from spirit.storage.runs.folder import Run, weights_of


def ids_of(source: Source) -> set[str]:
    """Return a recording's id or, for a file of features, also that of the recording behind it."""
    origin = read_origin(source) if isinstance(source, Path) and is_features(source) else None
    return {content_id(source), origin.recording} if origin else {content_id(source)}


def features_lineage(videos: Iterable[Video]) -> Lineage:
    """Return what the encoder of these videos' features has learnt from, if they are features."""
    lineages = []
    for video in videos:
        if isinstance(video.file, Path) and (origin := read_origin(video.file)):
            lineages.append(origin.lineage.including(content_id(video.file), origin.recording))
    return Lineage.joined(lineages)


def run_lineage(run: Run) -> Lineage:
    """Return the training and validation videos that a run was started with."""
    dataset = run.about.get("dataset", {})
    lists, ids = dataset.get("split", run.about["split"])["lists"], dataset.get("recordings", {})
    train, val = ([ids[name] for name in lists[part] if name in ids] for part in ("train", "val"))
    return Lineage.of(train, val)


def lineage_of(weights: Path) -> ModelLineage | None:
    """Return what a stored model has learnt from, or None if nothing tells that.

    Weights before version 4 do not say, so it is inferred from their run, if they are still in it.
    """
    if lineage := read_card(weights).lineage:
        return lineage
    try:
        return _inferred(Run(weights.parent), set())
    except InputError:
        # The weights work even if their run is damaged.
        return None


def joint_lineage(models: Iterable[Path]) -> Lineage:
    """Return all that any of these weights files is known to have learnt from."""
    return Lineage.joined(lineage.whole for lineage in map(lineage_of, models) if lineage)


def _inferred(run: Run, visited: set[Path]) -> ModelLineage | None:
    if not run.exists or run.folder.resolve() in visited:
        return None
    visited.add(run.folder.resolve())
    config, own = run.config, run_lineage(run)
    if not selects_by_validation(config):
        own = Lineage(own.trained_on)
    start = ModelLineage()
    names = [stage.name for stage in config.stages]
    teachers = [name for stage in config.stages for name in stage.teachers if name not in names]
    for earlier in filter(None, [config.train.init, *teachers]):
        # It may have been moved or deleted since.
        with suppress(InputError, OSError):
            weights = weights_of(Path(earlier))
            found = read_card(weights).lineage or _inferred(Run(weights.parent), visited)
            if found and earlier in teachers:
                own |= found.whole
            elif found:
                start = found
    if [stage.objective for stage in config.stages] == ["unchanged"]:
        return start
    is_frozen = config.model.frozen_blocks == "all" or config.data.features
    backbone = start.backbone if is_frozen else start.backbone | start.head | own
    return ModelLineage(backbone, start.head | own, own)


def seen_by(models: Sequence[Path], corpus: Corpus, parts: Sequence[str]) -> Seen:
    """Return the videos in these parts of a corpus that any of the weights files has learnt from.

    A recording is known by its content. In the dataset that a run was trained on, it is also
    known by its name, since its file may have been encoded anew. To learn from one video of a case
    is to learn from them all.
    """
    asked = [video for part in parts for video in corpus.videos(part)]
    of_case = _videos_of_each_case(asked, corpus.dataset)
    videos = {video.id: video for own in of_case.values() for video in own}.values()
    lineage = joint_lineage(models) | features_lineage(videos)
    ids = {video.id: _ids_of_video(video) for video in videos}
    for weights in models:
        if not (run := Run(weights.parent)).exists:
            continue
        recorded = run.about.get("dataset", {}).get("recordings")
        if recorded is None:
            lineage |= _by_name(run)
            for name in ids:
                ids[name].add(name)
        elif run.config.data.root == corpus.config.data.root:
            for name in ids.keys() & recorded.keys():
                ids[name].add(recorded[name])
    return lineage.among(
        {name: {id for video in own for id in ids[video.id]} for name, own in of_case.items()}
    )


def _videos_of_each_case(videos: Iterable[Video], dataset: Dataset) -> dict[str, list[Video]]:
    """Map the id of each of these videos to all the dataset's videos of its case."""
    by_case = defaultdict(list)
    for video in dataset.videos.values():
        if case := video.facts.get("case"):
            by_case[case].append(video)
    return {video.id: by_case.get(video.facts.get("case", ""), [video]) for video in videos}


def seen_by_backbone(start: Path | None, videos: Sequence[Video]) -> Seen:
    """Return the videos that the backbone of `start`, or of their features, has learnt from."""
    inherited = (start and lineage_of(start)) or ModelLineage()
    lineage = inherited.backbone | features_lineage(videos)
    if lineage == Lineage():
        return Seen()
    return lineage.among({video.id: _ids_of_video(video) for video in videos})


def _ids_of_video(video: Video) -> set[str]:
    """A video may have both a file and a folder of frames, and a model may have read either."""
    return {id for source in (video.file, video.folder) if source for id in ids_of(source)}


def _by_name(run: Run) -> Lineage:
    """A run of version 1 may know its videos by their names alone."""
    lists = run.about["split"]["lists"]
    return Lineage.of(lists["train"], lists["val"] if selects_by_validation(run.config) else [])
