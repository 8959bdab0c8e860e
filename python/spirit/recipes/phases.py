"""The stages of a phase run: clip classifier, extraction, sequence model. Each is done once."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from spirit.cache import digest, stamp
from spirit.config.schema import CLIP_KEYS, Train
from spirit.datasets.corpus import Corpus, open_corpus
from spirit.datasets.records import UNLABELLED, Integers, Video
from spirit.datasets.sampling import Recording, Sampling, fit_labels, recording_key
from spirit.errors import InputError
from spirit.models.card import read_card
from spirit.models.recogniser import Recogniser
from spirit.models.weights import save_model, save_tensors
from spirit.recipes.stages import Stages
from spirit.runs.classifiers import keep_classifier, reuse_classifier
from spirit.runs.folder import Run, weights_of
from spirit.training.feature_cache import FeatureCache
from spirit.training.objective import Objective
from spirit.training.optimiser import Recipe
from spirit.training.self_training import SelfTraining
from spirit.training.sequence import Track, WholeVideos
from spirit.training.supervised import Supervised


def train_phases(stages: Stages) -> None:
    config, run, once = stages.config, stages.run, stages.machine.processes.once
    classifier, sequence = (
        run.folder / f"{name}.safetensors" for name in ("classifier", "sequence")
    )
    if not stages.is_done("assembly"):
        if config.adapt.method == "none" and config.train.init:
            model = stages.load(config.train.init)
        else:
            model = _classifier(stages, classifier)
            if config.sequence.model != "none":
                _add_sequence(stages, model, sequence)
        once(lambda: save_model(model, run.weights))
        stages.finish("assembly")
    for path in (classifier, sequence) if stages.machine.processes.is_writer else ():
        path.unlink(missing_ok=True)


def extract(cache: FeatureCache, corpus: Corpus, part: str) -> list[tuple[Video, Integers, Path]]:
    """Return each video's labels, its whole seconds, and the file of their features."""
    videos, fps = corpus.videos(part), corpus.config.data.fps
    found = cache.features(videos, corpus.quality(part), lambda: corpus.recordings(part))
    return [(fit_labels(v, own[0], fps), *own) for v, own in zip(videos, found, strict=True)]


def _classifier(stages: Stages, path: Path) -> Recogniser:
    config, run, once = stages.config, stages.run, stages.machine.processes.once
    if config.adapt.method == "frozen":
        return stages.create(config.train.init)
    if not stages.is_done("classifier"):
        key = _classifier_key(stages)
        if once(lambda: reuse_classifier(key, path, run)):
            stages.finish("classifier")
        else:
            stages.corpus.open_all()
            model = stages.create(config.train.init)
            stages.fit_model("classifier", model, _classifier_task(stages, model), path)
            once(lambda: keep_classifier(key, path, run))
    return stages.load(path)


def _classifier_task(stages: Stages, model: Recogniser) -> Objective:
    config, machine = stages.config, stages.machine
    train, val = map(stages.corpus.recordings, ("train", "val"))
    if config.adapt.method != "unsupervised" or not config.train.init:
        return Supervised(model, train, val, config, machine)
    counts = read_card(weights_of(config.train.init)).train_counts
    return SelfTraining(model, train, _source(stages, config.train.init), counts, config, machine)


def _source(stages: Stages, init: Path) -> list[Recording]:
    """Open the labelled videos that the run being adapted was trained on."""
    config = stages.config
    if not config.adapt.source_data:
        return []
    try:
        run = Run.open(init)
        clip = {key: getattr(config.data, key) for key in CLIP_KEYS}
        lists = {"train": run.about["split"]["lists"]["train"], "val": [], "test": []}
        own = config.model_copy(update={"data": run.config.data.model_copy(update=clip | lists)})
        return open_corpus(own, stages.corpus.dataset.classes).recordings("train")
    except InputError as error:
        raise InputError(
            f"{error}\nTo adapt without that data: --set adapt.source_data=false"
        ) from None


def _classifier_key(stages: Stages) -> str:
    """Name everything that the clip classifier depends on, and nothing of the sequence model."""
    config, machine, corpus = stages.config, stages.machine, stages.corpus
    sampling = Sampling(config.data.fps, config.data.size)
    videos = [
        [
            (
                recording_key(v, sampling, config.cache.quality),
                v.seconds.tolist(),
                np.asarray(v.phases).tolist(),
            )
            for v in map(Video.per_second, corpus.videos(part))
        ]
        for part in ("train", "val")
    ]
    init, local = config.train.init and weights_of(config.train.init), Path(config.model.backbone)
    files = [stamp(p) for p in (init, config.model.backbone_weights, local) if p and p.exists()]
    settings = config.model_dump(
        include={"model": True, "train": True, "adapt": True, "data": set(CLIP_KEYS)}
    )
    how = machine.device.precision, machine.processes.count, machine.runtime.accumulate
    version = metadata.version("spirit-surgical")
    return digest(settings, videos, files, corpus.dataset.classes.phases, how, version)


def _add_sequence(stages: Stages, model: Recogniser, path: Path) -> None:
    config, settings, machine = stages.config, stages.config.sequence, stages.machine
    form = {"sequence": settings.model, "stride": settings.stride or config.data.stride}
    torch.manual_seed(config.train.seed)
    sequence = model.attach_sequence(model.card.model_copy(update=form)).to(machine.device.place)
    if not stages.is_done("sequence"):
        cache = FeatureCache(model, machine)
        train, val = (
            [_track(*own) for own in extract(cache, stages.corpus, part)]
            for part in ("train", "val")
        )
        task = WholeVideos(model, train, val, settings.batch_size, config.train.seed, machine)
        recipe = Train(
            epochs=settings.epochs,
            seed=config.train.seed,
            lr=settings.lr,
            weight_decay=0.01,
            select=settings.select or config.train.select,
        )
        stages.fit(
            task, Recipe("sequence", recipe), lambda: save_tensors(sequence, model.card, path)
        )
    sequence.load_state_dict(load_file(path))


def _track(video: Video, seconds: Integers, features: Path) -> Track:
    phases = np.full(len(seconds), UNLABELLED)
    phases[np.searchsorted(seconds, video.seconds)] = video.phases
    return Track(video.id, features, phases)
