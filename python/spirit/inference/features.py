"""`spirit features`: what a run's backbone makes of a recording."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spirit.config.plugins.trust import trusting
from spirit.data.features.files import FORMAT, VERSION
from spirit.data.features.origins import Encoder, FeatureOrigin
from spirit.data.labels.clock import Seconds
from spirit.data.lineage import Lineage, ModelLineage
from spirit.data.sampling import content_id
from spirit.data.sources.arguments import find_inputs, one_recording
from spirit.data.sources.joined import Source, parts_of
from spirit.errors import InputError, log, show_notices
from spirit.models.card import open_card
from spirit.models.identity import model_identity
from spirit.storage.cache import digest
from spirit.storage.cache.budget import running_without_shrinking
from spirit.storage.files import replacing
from spirit.storage.runner import Runner
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import weights_of
from spirit.storage.runs.lineage import lineage_of
from spirit.storage.runs.trained import Location


@dataclass(frozen=True)
class Features:
    """One row for each time that the model predicts: by default, each whole second.

    Attributes:
        features: float32. For a two-stage model, [N, D]: what its sequence model reads of the clip
            that ends at each time. For any other, [N, tokens, D]: what its head reads of the
            frame at each time.
        seconds: [N]: int64 at one row a second, and otherwise float64.
        numbers: int64 [N]: the frame numbers that predictions give these times.
    """

    features: NDArray[np.float32]
    seconds: Seconds
    numbers: NDArray[np.int64]


def features(
    run: Location,
    recording: Location | Sequence[Location],
    *,
    join: bool = False,
    folder_fps: float | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    trust_code: bool = False,
) -> Features:
    """Encode a video file, a frame store or a folder of frames with a run's backbone.

    Args:
        run: A run, its folder or its weights file.
        recording: What to encode. A list of videos is the parts of one recording.
        join: The videos of a folder are one recording, as with `spirit features --join`.
        folder_fps: How many file numbers make a second in a folder, as for `Predictor.predict`.
        device: "auto" takes CUDA if there is one.
        trust_code: Run the user's code that the run names, such as a backbone.

    Raises:
        InputError: The run cannot be opened.
        LoaderError: The recording cannot be decoded.
    """
    show_notices()
    with trusting(trust_code, run):
        extractor = Extractor(run, device)
    return extractor.extract(one_recording(recording, join), folder_fps)


class Extractor:
    """A run's model, opened once to give the features of many recordings."""

    def __init__(self, run: Location, device: str) -> None:
        weights = weights_of(Path(run))

        # Only now is torch imported, which takes seconds.
        from spirit.inference.feature_cache import FeatureCache
        from spirit.inference.inputs import cache_budget
        from spirit.models.weights import load_model
        from spirit.training.runtime.devices import Device, runtime_of

        runtime = runtime_of(device, "auto")
        chosen = Device.choose(runtime)
        self.model = chosen.load(load_model(weights))
        self._cache = FeatureCache(self.model, chosen, runtime)
        self._budget_gb = cache_budget(weights)
        self._lineage = lineage_of(weights) or ModelLineage()

    @property
    def _gives_clip_features(self) -> bool:
        model = self.model
        is_two_stage = model.sequence or model.task.two_stage or model.backbone.sees_clips
        return bool(is_two_stage) and not model.feature_is_logits

    @cached_property
    def _encoder(self) -> tuple[Encoder, Lineage]:
        """Name the parts that the features pass through, and say what those have learnt from."""
        from spirit.models.weights import checksum

        model, card, lineage = self.model, self.model.card, self._lineage.backbone
        parts = [checksum(model.backbone), card.size, model.tokeniser.form]
        if self._gives_clip_features:
            parts.append([offset / card.fps for offset in card.offsets])
            if model.head.feature_width:
                parts.append(checksum(model.head))
                lineage |= self._lineage.head
        # A backbone that was loaded from a folder is named by its path, which stays private.
        return Encoder(Path(card.architecture.name).name, digest(parts)), lineage

    def origin(self, source: Source) -> FeatureOrigin:
        return FeatureOrigin(content_id(source), *self._encoder)

    def extract(self, source: Source, folder_fps: float | None) -> Features:
        from spirit.inference.inputs import folder_rate, open_samples

        card = self.model.card
        samples, numbers = open_samples(source, card, folder_rate(source, card, folder_fps))
        with running_without_shrinking(self._budget_gb):
            if self._gives_clip_features:
                rows = np.array(self._cache.features([samples])[0])
            else:
                rows = self._cache.tokens(samples)
        return Features(rows, samples.seconds, numbers)


def write_features(
    run: Path,
    inputs: Sequence[Path],
    *,
    out: Path,
    join: bool = False,
    folder_fps: float | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    overwrite: bool = False,
) -> None:
    """Write the `features` of each recording to `<video>.npz`.

    Args:
        run: A run, its folder or its weights file.
        inputs: Videos, folders of frames, or folders of those.
        out: The folder to write to.
        join: The videos of each folder are one recording.
        folder_fps: How many file numbers make a second in a folder of frames.
        device: "auto" takes CUDA if there is one.
        overwrite: Replace files that would otherwise be refused, and redo finished recordings.

    Raises:
        InputError: The run or a recording cannot be used. The other recordings are written first.
    """
    weights = weights_of(run)
    model = model_identity(Ensemble([weights]), [open_card(weights)])
    recordings = find_inputs(inputs, join)
    with Runner(
        "features", recordings, [out], overwrite=overwrite, model=model, settings=folder_fps
    ) as runner:
        runner.files(out, ".npz")
        if others := runner.files_of_others(out, ".npz"):
            raise InputError(
                f"{out}: holds features from elsewhere, such as {others[0]}; choose another "
                "folder, or add --overwrite"
            )
        extractor = Extractor(run, device)

        def write(name: str, source: Source) -> None:
            arrays: dict[str, Any] = vars(extractor.extract(source, folder_fps))
            arrays = arrays | extractor.origin(source).arrays()
            # Pictures can be recovered from a grid of tokens.
            with replacing(out / f"{name}.npz", parts_of(source)) as partial:
                np.savez(partial, format=FORMAT, version=VERSION, **arrays)

        runner.run(write)
        if runner.done:
            log.info("Features: %s", out)
