"""The name under which a stage's weights are cached: everything that they depend on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import xxhash

from spirit.cache import digest, stamp
from spirit.config.code import with_code
from spirit.config.schema import CLIP_KEYS, Stage
from spirit.datasets.corpus import Corpus
from spirit.datasets.recordings import sampling_of
from spirit.datasets.records import Video
from spirit.datasets.sampling import recording_key
from spirit.machine import Machine
from spirit.models.downloads import pinned_revisions
from spirit.plugins import code_identity
from spirit.runs.folder import weights_of
from spirit.tasks import task_named

PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("torch", "torchvision", "timm", "transformers")


def stage_key(stage: Stage, corpus: Corpus, models: Sequence[Path | None], machine: Machine) -> str:
    """`models` are the stage's start and teachers. The sequence model has no part in the key."""
    config = with_code(corpus.config, code_identity)
    settings = config.model_dump(include={"task", "model", "train", "adapt", "distill"})
    settings["clip"] = [getattr(config.data, key) for key in CLIP_KEYS]
    # It counts by its content, as one of `models`.
    settings["train"].pop("init")
    sources = config.model.backbone_weights, config.model.text_weights, Path(config.model.backbone)
    return digest(
        settings,
        (stage.name, code_identity(stage.objective), stage.options),
        _labelled_videos(corpus),
        _checksums(weights_of(path) for path in models if path),
        [stamp(path) for path in sources if path and path.exists()],
        pinned_revisions(),
        (machine.device.precision, machine.processes.count, machine.runtime.accumulate),
        _our_code(),
    )


def _labelled_videos(corpus: Corpus) -> object:
    config, classes, task = corpus.config, corpus.dataset.classes, task_named(corpus.config.task)
    sampling = sampling_of(config.data)
    levels = task.levels(classes, config.model.phase_head)

    def describe(video: Video) -> object:
        labelled = task.labelled(video)
        labels = xxhash.xxh3_128(labelled.seconds.tobytes())
        for level in levels:
            labels.update(task.targets(labelled, classes, level).tobytes())
        return recording_key(video, sampling, config.cache.quality), labels.hexdigest()

    return levels, [[describe(video) for video in corpus.videos(part)] for part in ("train", "val")]


@cache
def _our_code() -> object:
    """The version alone would miss an edit in a checkout."""
    files = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".so"))
    return _checksums(files), [metadata.version(library) for library in _LIBRARIES]


def _checksums(files: Iterable[Path]) -> list[str]:
    checksums = []
    for path in files:
        checksum = xxhash.xxh3_128()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum.update(block)
        checksums.append(checksum.hexdigest())
    return checksums
