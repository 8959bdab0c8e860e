"""Whole recordings without labels, by one run or an ensemble."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal

from spirit.config.plugins.trust import trusting
from spirit.data.features.files import is_features
from spirit.data.labels.clock import samples_at
from spirit.data.sampling import Samples, Sampling
from spirit.data.sources.arguments import Given, one_recording
from spirit.data.sources.joined import Source, parts_of
from spirit.errors import InputError, log
from spirit.evaluation.predictions.scores import Scores
from spirit.inference.clips import Levels
from spirit.inference.decoding import Stores, decoded_once
from spirit.inference.feature_cache import FeatureCache
from spirit.inference.inputs import cache_budget, folder_rate, open_samples
from spirit.inference.offline import outputs_from_features, scores_of, unfamiliarity
from spirit.inference.prediction_files import about_tracks
from spirit.inference.skimming import coarse_step, skimmed_features
from spirit.models.card import joint_card
from spirit.models.recogniser import Recogniser
from spirit.models.weights import load_model
from spirit.storage.cache.budget import running_without_shrinking
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.lineage import ids_of, joint_lineage
from spirit.training.runtime.devices import Device, runtime_of


class Predictor:
    """Scores a recording at its model's rate of labels. Several runs' scores are averaged.

    Args:
        *runs: Run folders, weights files or ensembles, for one task and the same classes.
        device: "auto" takes CUDA if there is one.
        precision: "auto" is bf16 on a GPU that has it, and for a frozen backbone on a CPU that
            has it. Otherwise it is fp32.
        trust_code: Run the user's code that the runs name, such as a head.
        look_every: Encode one frame in this many seconds, and every second only near a predicted
            change of phase. It is faster, but may miss brief phases. Only `hmm-ensemble` takes it.

    Attributes:
        task: What is predicted, such as "triplets" or "phases".
        classes: The name of each column of the scores.
        tracks: Those names for each track that it predicts, with the first.
        label_fps: Predictions per second.
        online: Whether each prediction depends on earlier frames alone.

    Raises:
        InputError: A run cannot be opened, or the runs do not go together.
    """

    def __init__(
        self,
        *runs: str | os.PathLike[str],
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Literal["auto", "fp32", "bf16"] = "auto",
        trust_code: bool = False,
        look_every: float | None = None,
    ) -> None:
        if not runs:
            raise InputError("a Predictor needs at least one run")
        self._runtime = runtime_of(device, precision)
        self._device = Device.choose(self._runtime)
        self._ensemble = Ensemble.of([Path(run) for run in runs])
        with trusting(trust_code, *runs):
            self._models = [
                self._device.load(load_model(weights)) for weights in self._ensemble.weights
            ]
        self._ensemble.check([model.card for model in self._models])
        self._caches = [FeatureCache(model, self._device, self._runtime) for model in self._models]
        self._budget_gb = cache_budget(self._ensemble.weights[0])
        self._look_every = look_every
        first, task = self._models[0].card, self._models[0].task
        self.task: str = task.name
        self.classes: list[str] = task.class_names(first.classes)
        self.tracks: dict[str, list[str]] = self._models[0].class_names
        self.label_fps: int = first.label_fps
        self.online: bool = all(model.card.online for model in self._models)
        self._lineage = joint_lineage(self._ensemble.weights)

    def predict(
        self, path: Given, *, join: bool = False, folder_fps: float | None = None
    ) -> Scores:
        """Score a video file, a frame store, a folder of numbered frames, or a file of features.

        Args:
            path: The recording. A list of videos is its parts.
            join: The videos of a folder are one recording, as with `spirit predict --join`.
            folder_fps: How many file numbers make a second in a folder. By default, as many as
                in the training set; files numbered one by one are taken as one a second.

        Raises:
            InputError: A folder's numbers could be seconds or frames, without `folder_fps`.
            LoaderError: The recording, or one of its frames, cannot be decoded.
        """
        source = one_recording(path, join)
        with self._decoded_once(source) as stores:
            return self._predict(source, stores, folder_fps)

    def _decoded_once(
        self, source: Source, shown: Sampling | None = None
    ) -> AbstractContextManager[Stores]:
        """Decode a video in one pass, if several models, or a model and `shown`, need all of it."""
        has_several_readers = len(self._models) > 1 or shown is not None
        if not has_several_readers or source.is_dir() or is_features(source):
            return nullcontext({})
        caches = [cache for cache in self._caches if not self._skims(cache.model)]
        with running_without_shrinking(self._budget_gb):
            samplings = [
                Sampling.of(cache.model.card)
                for cache in caches
                if cache.must_decode(open_samples(source, cache.model.card, 1)[0])
            ]
        return decoded_once(source, samplings, shown)

    def _skims(self, model: Recogniser) -> bool:
        return bool(self._look_every) and model.skims

    def _predict(self, source: Source, stores: Stores, folder_fps: float | None) -> Scores:
        """Read a model's samples from their store, if `stores` has one."""
        members = []
        most_unfamiliar, ignored = 0.0, 0
        folder_fps = folder_rate(source, self._models[0].card, folder_fps)
        with running_without_shrinking(self._budget_gb):
            for cache in reversed(self._caches):
                model = cache.model
                model.card.require_input(source, is_features(source))
                if form := model.card.features:
                    seconds, rows = form.read(parts_of(source)[0])
                    numbers = model.card.clock.number(
                        samples_at(seconds, form.label_fps), form.label_fps
                    )
                    outputs = outputs_from_features(model, rows, self._device)
                else:
                    store = None if self._skims(model) else stores.get(Sampling.of(model.card))
                    samples, numbers = open_samples(source, model.card, folder_fps, store)
                    seconds, ignored = samples.seconds, samples.frames.ignored
                    outputs = self._outputs(cache, samples)
                members.append(scores_of(model, outputs, self._device))
                most_unfamiliar = max(most_unfamiliar, unfamiliarity(model, outputs, self._device))
        if ignored:
            log.warning("%s: files that are not frames were ignored (%d)", source, ignored)
        values = {
            task.track: self._ensemble.combine([m[task.level] for m in members], task.is_exclusive)
            for task in model.tracks.tasks
        }
        first = values.pop(model.task.track)
        seen = self._lineage.only(ids_of(source))
        if seen.trained_on:
            log.info("%s: the model was trained on this recording, so it is no test of it", source)
        about = about_tracks(joint_card([one.card for one in self._models]), seen)
        return Scores(numbers, seconds, first, self.label_fps, most_unfamiliar, values, about)

    def _outputs(self, cache: FeatureCache, samples: Samples) -> Levels:
        if (step := coarse_step(cache.model, samples.frames, self._look_every)) > 1:
            features = skimmed_features(cache, samples, step)
            return outputs_from_features(cache.model, features, self._device)
        (outputs,) = cache.outputs([samples])
        return outputs
