"""`spirit review`: predictions on a page where a person can correct them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from spirit.api.finished import Finished, keep_finished, model_identity, read_finished
from spirit.cache import digest
from spirit.cache.notes import fingerprint
from spirit.config.schema import Crop, Data
from spirit.datasets.joined import Source, parts_of
from spirit.errors import InputError, Lacking, first_line, log, some
from spirit.files.outputs import prepare_folder
from spirit.loader import Frames, LoaderError
from spirit.loader._access import keep_private
from spirit.models.card import Card, open_cards
from spirit.plugins.trust import Trust
from spirit.predictions.doubts import doubt_of
from spirit.predictions.scores import Scores
from spirit.review.copies import Copy, write_copy
from spirit.review.labels import KnownLabels
from spirit.review.page import Page, Reviewed
from spirit.review.stretches import per_sample
from spirit.runs.ensembles import Ensemble
from spirit.runs.folder import Run
from spirit.tasks import task_named

if TYPE_CHECKING:
    from spirit.inference import Predictor

PAGE = "index.html"
COPIES = "videos"


@dataclass(frozen=True)
class Request:
    """What to predict with, and where the page goes.

    Attributes:
        data: Labels to show. Without a root, those of the run's dataset.
    """

    run: Path
    out: Path
    data: Data
    no_labels: bool = False
    threshold: float = 0.5
    folder_fps: float | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    trust_code: bool = False
    overwrite: bool = False
    show_out_of_body: bool = False


def review(request: Request, inputs: Mapping[str, Source]) -> list[Source]:
    """Add to the page and its videos, and return the inputs that failed."""
    ensemble = Ensemble.of([request.run])
    cards = open_cards(ensemble.weights, Trust(request.trust_code))
    card, task = cards[0], task_named(cards[0].task)
    if request.out.exists() and not request.out.is_dir():
        raise InputError(f"{request.out}: is a file; --out names a folder")
    threshold = None if task.is_exclusive else request.threshold
    page = Page(
        request.out / PAGE, task, card.classes, threshold, request.overwrite, card.label_fps
    )
    for folder in (request.out, request.out / COPIES):
        prepare_folder(folder)
    labels = _known_labels(request, card, Run(ensemble.weights[0].parent))

    # Only now is torch imported, which takes seconds.
    from spirit.inference import Predictor

    predictor = Predictor(request.run, device=request.device, trust_code=request.trust_code)
    finished = Finished(request.out, model_identity(ensemble, cards), request.folder_fps)
    failed = []
    for k, (id, source) in enumerate(inputs.items(), 1):
        log.info("%s (%d of %d)", source, k, len(inputs))
        try:
            place = finished.place(id, source)
            video = _prepare(request, card, predictor, labels, page, id, source, place)
        except Lacking:
            raise
        except (InputError, LoaderError) as error:
            log.error("%s", error)
            failed.append(source)
        else:
            page.add(video)
    if not failed:
        finished.clear()
    if shown := page.not_hidden():
        log.warning("Out-of-body frames are not hidden in %s, and the page says so", some(shown))
    return failed


def _known_labels(request: Request, card: Card, run: Run) -> KnownLabels | None:
    task = task_named(card.task)
    if request.data.root:
        return KnownLabels(request.data, task, card.classes, same_file_only=False)
    if request.no_labels or not run.exists:
        return None
    try:
        data = run.config.data
        reader = Trust(request.trust_code).locate(data.format, run.folder / "config.toml")
        data = data.model_copy(update={"format": reader})
        return KnownLabels(data, task, card.classes, same_file_only=True)
    except InputError as error:
        log.warning(
            "The run's labels are not shown; name any with --data and --format. %s",
            first_line(error).split(". ")[0],
        )
        return None


def _prepare(
    request: Request,
    card: Card,
    predictor: Predictor,
    labels: KnownLabels | None,
    page: Page,
    id: str,
    source: Source,
    kept_scores: Path | None,
) -> Reviewed:
    from spirit.inference.inputs import folder_rate, open_input

    folder_fps = folder_rate(source, card, request.folder_fps)
    frames, _, _ = open_input(source, card, folder_fps)
    known = labels.of(id, source) if labels else None
    if not (scores := read_finished(kept_scores)):
        keep_finished(kept_scores, scores := predictor.predict(source, folder_fps=folder_fps))
    recording, device = recording_identity(source, folder_fps), str(predictor._device.place)
    copy = copy_of(page, recording, frames, card.crop, scores, request.show_out_of_body, device)
    flags = labels.flags(known, frames, scores) if labels and known else None
    is_exclusive, model = task_named(card.task).is_exclusive, request.run.resolve().name
    doubt = doubt_of(scores, predictor.classes, card.course) if is_exclusive else None
    return Reviewed(id, recording, copy, per_sample(scores), flags, model, doubt)


def recording_identity(source: Source, folder_fps: float) -> str:
    return digest([fingerprint(part) for part in parts_of(source)], float(folder_fps))


def copy_of(
    page: Page,
    recording: str,
    frames: Frames,
    crop: Crop,
    scores: Scores,
    show_out_of_body: bool,
    device: str = "cpu",
) -> Copy:
    """Return the copy of a recording that the page has, or write it."""
    # No patient's name is in the file's, and it is never taken for a labelled recording.
    pictures = digest(recording, crop, scores.seconds.tolist(), show_out_of_body)
    path = page.path.parent / COPIES / f"review-copy-{pictures[:16]}.mp4"
    if path.exists() and (copy := page.copy_at(path)):
        keep_private(path, frames.paths)
        return copy
    return write_copy(frames, scores, path, show_out_of_body, device)
