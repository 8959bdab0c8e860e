"""`spirit predict`: several recordings into files, whatever happens to one of them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from spirit.config.plugins.trust import trusting
from spirit.data.joined import Source, parts_of, table_of_videos
from spirit.data.layout import OVERLAY_ENDING
from spirit.data.sampling import Sampling
from spirit.data.unlabelled import Given, find_inputs, paths_in
from spirit.errors import InputError, Lacking, log, show_notices, some
from spirit.evaluation.predictions.about import ABOUT
from spirit.evaluation.predictions.origins import ORIGINS, note_origins, origins_file
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.predictions.spreadsheets import write_scores, write_segments
from spirit.evaluation.tasks import Task, task_named
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.finished import Finished, keep_finished, model_identity, read_finished
from spirit.loader import LoaderError
from spirit.models.card import Card, open_cards
from spirit.storage.files import scratch_folder
from spirit.storage.outputs import Outputs, written_by
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.trained import Location
from spirit.study.doubts import DOUBTS, Doubt, doubt_of, write_doubts


@dataclass(frozen=True)
class Request:
    """What to predict with, and what to write. `overlay` and `attention` are folders."""

    runs: Sequence[Location]
    out: Path
    segments: Path | None = None
    overlay: Path | None = None
    attention: Path | None = None
    attention_frames: Sequence[int] = ()
    threshold: float = 0.5
    folder_fps: float | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    overwrite: bool = False
    show_out_of_body: bool = False
    look_every: float | None = None

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble.of([Path(run) for run in self.runs])

    @property
    def out_is_folder(self) -> bool:
        return self.out.suffix.lower() not in (".json", ".csv")


@dataclass(frozen=True)
class Outcome:
    card: Card
    names: list[str]
    online: bool
    videos: dict[str, Scores]
    failed: list[Source]

    def doubt(self, id: str) -> Doubt:
        return doubt_of(self.videos[id], self.names, self.card.course)

    def raise_failures(self) -> None:
        if self.failed:
            raise InputError(f"failed, as described above: {some(self.failed, 20)}")


def predict(
    run: Location,
    inputs: Given,
    *,
    out: Location | None = None,
    ensemble: Sequence[Location] = (),
    join: bool = False,
    at: Sequence[int] = (),
    trust_code: bool = False,
    **options: Any,
) -> dict[str, Scores]:
    """Predict recordings without labels, and return each one's scores by its name.

    Args:
        run: A run, an ensemble or a weights file.
        inputs: One or more videos, folders of frames, or folders of those.
        out: A .json or .csv file, or a folder, to write them to.
        ensemble: Further runs, whose scores are averaged with those of `run`.
        join: The videos of each folder are one recording.
        at: The frames that `attention` maps.
        trust_code: Run the user's code that the runs name, such as a head.
        **options: Any other option of `spirit predict`, such as `segments`.

    Raises:
        InputError: A run or a recording cannot be used. The other recordings are written first.
    """
    show_notices()
    for key in ("segments", "overlay", "attention"):
        options[key] = options.get(key) and Path(options[key]).expanduser()
    with trusting(trust_code, run, *ensemble), scratch_folder() as scratch:
        path = Path(out).expanduser() if out else scratch / "scores.json"
        request = Request([run, *ensemble], path, attention_frames=at, **options)
        outcome = predict_all(request, find_inputs(paths_in(inputs), join))
    outcome.raise_failures()
    return outcome.videos


def _outputs(request: Request, card: Card, inputs: dict[str, Source], model: str) -> Outputs:
    """Name all that will be written, and refuse what would be lost or mixed."""
    read = [part for source in inputs.values() for part in parts_of(source)]
    read += filter(None, map(table_of_videos, {part.parent for part in read}))
    outputs = Outputs("predict", request.overwrite, [*read, *map(Path, request.runs)])
    for id, source in inputs.items():
        outputs.about([f"{id}-scores.csv", f"{id}{OVERLAY_ENDING}"], parts_of(source))
    tracks = Tracks.named(card.task, card.further)
    folders: dict[Path, list[str]] = defaultdict(list)
    for task, out in tracks.placed(request.out):
        if not request.out_is_folder:
            outputs.file(out)
        elif pattern := task.folder_files:
            names = [name.replace("*", id) for id in inputs for name in (pattern, "*-scores.csv")]
            folders[out.resolve()] += [*names, ABOUT, DOUBTS, ORIGINS]
            foreign = [path.name for path in out.glob(pattern) if not written_by(path)]
            if foreign and not request.overwrite:
                raise InputError(
                    f"{out}: holds labels, or predictions that were edited or are another's, such "
                    f"as {min(foreign)}; choose another folder, or add --overwrite"
                )
        elif task is tracks.first:
            raise InputError(f"{out}: the name of predicted {task.name} must end in .json or .csv")
        else:
            outputs.file(out.with_suffix(".json"))
    for _, path in tracks.placed(request.segments) if request.segments else ():
        outputs.file(path)
    if request.overlay:
        folders[request.overlay.resolve()] += [f"{id}{OVERLAY_ENDING}" for id in inputs]
    if request.attention:
        # Which frames are drawn may depend on the scores.
        maps = [path.name for path in request.attention.glob("*-[0-9]*.png")]
        folders[request.attention.resolve()] += [
            name for name in maps if name.rpartition("-")[0] in inputs
        ]
    if request.segments and (beside := request.segments.parent.resolve()) in folders:
        folders[beside].append(origins_file(request.segments).name)
    for folder, names in folders.items():
        outputs.folder(folder, names, model)
    return outputs


def predict_all(request: Request, inputs: dict[str, Source]) -> Outcome:
    ensemble = request.ensemble
    cards = open_cards(ensemble.weights)
    card, model = cards[0], model_identity(ensemble, cards)
    outputs = _outputs(request, card, inputs, model)

    # Only now is torch imported, which takes seconds.
    from spirit.inference import Predictor
    from spirit.inference.decoding import decoded_once

    predictor = Predictor(
        *request.runs,
        device=request.device,
        look_every=request.look_every,
    )
    if request.attention and not predictor._models[0].head.has_class_queries:
        raise InputError("attention maps need the class queries of a SPIRIT model")
    outcome = Outcome(card, predictor.classes, predictor.online, {}, [])
    folder = request.out if request.out_is_folder else request.out.parent
    finished = Finished(folder, model, replace(request, runs=(), overwrite=False))
    with outputs.guarding(), closing(_Writer(request, outcome, inputs)) as writer:
        for k, (id, path) in enumerate(inputs.items(), 1):
            place = finished.place(id, path)
            if (scores := read_finished(place)) and _is_drawn(request, outputs, id):
                log.info("%s (%d of %d): was finished before", path, k, len(inputs))
                outcome.videos[id] = scores
                continue
            log.info("%s (%d of %d)", path, k, len(inputs))
            try:
                samplings = predictor._samplings(path)
                with decoded_once(path, samplings, _shown(request, path)) as stores:
                    outcome.videos[id] = predictor._predict(path, stores, request.folder_fps)
                    _draw(request, outcome, id, path, stores, str(predictor._device.place))
                keep_finished(place, outcome.videos[id])
            except Lacking:
                raise
            except (InputError, LoaderError) as error:
                log.error("%s", error)
                outcome.failed.append(path)
            writer.keep_up()
    if not outcome.failed:
        finished.clear()
    return outcome


def _is_drawn(request: Request, outputs: Outputs, id: str) -> bool:
    return not request.overlay or outputs.holds(request.overlay / f"{id}{OVERLAY_ENDING}")


def _threshold(request: Request, card: Card) -> float | None:
    """Where a frame has one class, that is the best one, whatever its score."""
    return None if task_named(card.task).is_exclusive else request.threshold


def _shown(request: Request, path: Source) -> Sampling | None:
    if not request.overlay:
        return None
    from spirit.study.overlay import overlay_sampling

    return overlay_sampling(path)


def _draw(
    request: Request,
    outcome: Outcome,
    id: str,
    path: Source,
    stores: dict[Sampling, Path],
    device: str,
) -> None:
    scores = outcome.videos[id]
    if request.overlay:
        from spirit.study.overlay import write_overlay

        threshold = _threshold(request, outcome.card)
        video = request.overlay / f"{id}{OVERLAY_ENDING}"
        write_overlay(
            path, stores, scores, outcome.names, threshold, video, request.show_out_of_body, device
        )
    if request.attention:
        from spirit.inference.inputs import folder_rate
        from spirit.models.weights import load_model
        from spirit.study.attention import draw_attention

        model = load_model(request.ensemble.weights[0])
        surest = int(scores.numbers[scores.values.max(axis=1).argmax()])
        rate = folder_rate(path, outcome.card, request.folder_fps)
        for number in request.attention_frames or [surest]:
            picture = request.attention / f"{id}-{number:06}.png"
            draw_attention(model, path, number, rate, picture, request.show_out_of_body)


class _Writer:
    """Writes the scores as they come, so that a command that is killed leaves what is done."""

    def __init__(self, request: Request, outcome: Outcome, inputs: dict[str, Source]) -> None:
        self._request = request
        self._inputs = inputs
        self._outcome = outcome
        self._written = 0
        self._not_before = 0.0

    def keep_up(self) -> None:
        """A file of all videos is written whole each time. That gets a tenth of the time."""
        if (start := time.monotonic()) >= self._not_before:
            self.close()
            if (took := time.monotonic() - start) > 1:
                self._not_before = start + 10 * took

    def close(self) -> None:
        request, card = self._request, self._outcome.card
        if len(self._outcome.videos) == self._written:
            return
        tracks = Tracks.named(card.task, card.further)
        segments = dict(tracks.placed(request.segments)) if request.segments else {}
        for task, out in tracks.placed(request.out):
            videos = self._outcome.videos
            if task is not tracks.first:
                videos = {id: scores.of(task.track) for id, scores in videos.items()}
            self._write(task, videos, out, segments.get(task))
        self._written = len(self._outcome.videos)

    def _write(
        self, task: Task, videos: dict[str, Scores], out: Path, segments: Path | None
    ) -> None:
        request, outcome, card = self._request, self._outcome, self._outcome.card
        new, names = dict(list(videos.items())[self._written :]), task.class_names(card.classes)
        is_folder = request.out_is_folder and task.folder_files
        if is_folder:
            task.write_predictions(out, new, card.classes, outcome.online)
            course = None if task.track in card.further else card.course
            write_doubts(out, {id: doubt_of(scores, names, course) for id, scores in new.items()})
        elif out.suffix.lower() == ".csv":
            write_scores(out, videos, names)
        else:
            path = out.with_suffix(".json") if request.out_is_folder else out
            task.write_json(path, videos, card.classes, outcome.online)
        if segments:
            threshold = None if task.is_exclusive else request.threshold
            write_segments(segments, videos, *task.segment_cells(card.classes), threshold)
        for predictions in filter(None, (out if is_folder else None, segments)):
            note_origins(predictions, {id: self._inputs[id] for id in new})
