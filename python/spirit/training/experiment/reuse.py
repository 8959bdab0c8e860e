"""Stages' checkpoints in the cache, which runs with the same settings and data share."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import xxhash

from spirit.config.code import with_code
from spirit.config.plugins import code_identity
from spirit.config.schema import CLIP_KEYS, Stage
from spirit.data.corpus import Corpus
from spirit.data.records import Video
from spirit.data.sampling import Sampling, recording_key, source_of
from spirit.data.sources.joined import parts_of
from spirit.errors import log
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.pretrained.revisions import pinned_revisions
from spirit.storage.cache import CLASSIFIERS, cache_folder, digest, entries
from spirit.storage.cache.budget import make_room
from spirit.storage.cache.notes import fingerprint
from spirit.storage.files import WriteError, copy_file, hash_file
from spirit.storage.runs.folder import Run
from spirit.storage.versions import package_versions
from spirit.training.objectives.base import objective_of
from spirit.training.runtime.machine import Machine

PACKAGE = Path(__file__).parents[2]


@dataclass(frozen=True)
class StageKey:
    """Where a stage's checkpoint is cached, and the recordings that it is as private as."""

    path: Path
    recordings: list[Path]


def stage_key(
    stage: Stage, corpus: Corpus, models: Sequence[Path | None], machine: Machine
) -> StageKey:
    """Name all that a stage's weights depend on. `models` are its start and its teachers."""
    config = with_code(corpus.config, code_identity)
    tables = {key.split(".")[0] for key in objective_of(stage).reads}
    settings = config.model_dump(include={"task", "model", "train", *tables})
    settings["clip"] = [getattr(config.data, key) for key in CLIP_KEYS]
    # It counts by its content, as one of `models`.
    settings["train"].pop("init")
    sources = config.model.backbone_weights, config.model.text_weights, Path(config.model.backbone)
    name = digest(
        settings,
        (stage.name, code_identity(stage.objective), stage.options, sorted(stage.train)),
        _labelled_videos(corpus),
        [hash_file(path) for path in models if path],
        [_contents(path) for path in sources if path and path.exists()],
        pinned_revisions(),
        (machine.runtime.precision, machine.device.bf16, machine.device.bf16_when_frozen),
        (machine.processes.count, machine.runtime.accumulate),
        _our_code(),
    )
    videos = [*corpus.videos("train"), *corpus.videos("val")]
    recordings = [part for v in videos for part in parts_of(source_of(v, config.data.fps))]
    return StageKey(cache_folder() / CLASSIFIERS / f"{name}.safetensors", recordings)


def store(key: StageKey, weights: Path, run: Run, stage: str) -> None:
    """Copy a stage's weights and log into the cache, if it can take them."""
    # Its videos changed on the way, so training anew under this key would give other weights.
    if run.repairs:
        return
    about = {"run": str(run.folder.absolute()), "log": run.stage_log(stage)}
    make_room(weights.stat().st_size)
    try:
        with entries.locked(key.path):
            entries.write_entry(key.path, partial(shutil.copyfile, weights), about, key.recordings)
    except WriteError as error:
        log.warning("%s. Another run will train its own %s", error, stage)


def restore(key: StageKey, weights: Path, run: Run, stage: str) -> bool:
    """Copy the weights and log cached under `key` into a run. Return False if none is intact."""
    path = entries.find(key.path, key.recordings)
    about = entries.read_record(path) if path else None
    if not (path and about):
        entries.report_damage(key.path)
        return False
    log.info("%s: reusing one that was trained with the same settings and data", stage)
    copy_file(path, weights)
    run.write_log(stage, about["log"])
    return True


def _labelled_videos(corpus: Corpus) -> object:
    config, classes, tracks = corpus.config, corpus.dataset.classes, Tracks.of(corpus.config)
    sampling = Sampling.of(config.data)
    levels = tracks.levels(classes)

    def describe(video: Video) -> object:
        labelled = tracks.labelled(video)
        labels = xxhash.xxh3_128(labelled.seconds.tobytes())
        for level in levels:
            labels.update(tracks.task_at(level).targets(labelled, classes, level).tobytes())
        for known in tracks.known(labelled).values():
            labels.update(known.tobytes())
        return recording_key(video, sampling, config.cache.quality), labels.hexdigest()

    return levels, [[describe(video) for video in corpus.videos(part)] for part in ("train", "val")]


@cache
def _our_code() -> object:
    """The version alone would miss an edit in a checkout."""
    files = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".so"))
    return [hash_file(file) for file in files], package_versions()


def _contents(path: Path) -> list[str]:
    """Hash a weights file, or the files of a model's folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [fingerprint(file) for file in files if file.is_file()]
