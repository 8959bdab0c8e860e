"""`spirit review`: predictions on a page where a person can correct them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from spirit.config.plugins.trust import locate
from spirit.config.schema import Crop, Data
from spirit.data.joined import Source, parts_of
from spirit.errors import InputError, Lacking, first_line, log, some
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.finished import Finished, keep_finished, model_identity, read_finished
from spirit.loader import Frames, LoaderError
from spirit.loader._access import keep_private
from spirit.models.card import Card, open_cards
from spirit.storage.cache import digest
from spirit.storage.cache.notes import fingerprint
from spirit.storage.outputs import prepare_folder
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.study.doubts import doubt_of
from spirit.study.review.copies import Copy, write_copy
from spirit.study.review.labels import KnownLabels
from spirit.study.review.page import Page, Reviewed
from spirit.study.review.stretches import per_sample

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
    overwrite: bool = False
    show_out_of_body: bool = False


def review(request: Request, inputs: Mapping[str, Source]) -> list[Source]:
    """Add to the page and its videos, and return the inputs that failed."""
    ensemble = Ensemble.of([request.run])
    cards = open_cards(ensemble.weights)
    card, run = cards[0], Run(ensemble.weights[0].parent)
    if request.out.exists() and not request.out.is_dir():
        raise InputError(f"{request.out}: is a file; --out names a folder")
    placed = Tracks.named(card.task, card.further).placed(request.out / PAGE)
    links = {task.name: path.name for task, path in placed} if card.further else {}
    pages = {}
    for task, path in placed:
        threshold = None if task.is_exclusive else request.threshold
        pages[task] = Page(
            path, task, card.classes, threshold, request.overwrite, card.label_fps, links
        )
    for folder in (request.out, request.out / COPIES):
        prepare_folder(folder)
    labels = {task: _known_labels(request, card, task, run) for task in pages}

    # Only now is torch imported, which takes seconds.
    from spirit.inference import Predictor

    predictor = Predictor(request.run, device=request.device)
    finished = Finished(request.out, model_identity(ensemble, cards), request.folder_fps)
    failed = []
    for k, (id, source) in enumerate(inputs.items(), 1):
        log.info("%s (%d of %d)", source, k, len(inputs))
        try:
            place = finished.place(id, source)
            _add(request, card, predictor, labels, pages, id, source, place)
        except Lacking:
            raise
        except (InputError, LoaderError) as error:
            log.error("%s", error)
            failed.append(source)
    if not failed:
        finished.clear()
    if shown := next(iter(pages.values())).not_hidden():
        log.warning("Out-of-body frames are not hidden in %s, and the page says so", some(shown))
    return failed


def _known_labels(request: Request, card: Card, task: Task, run: Run) -> KnownLabels | None:
    if request.data.root:
        return KnownLabels(request.data, task, card.classes, False, task.track not in card.further)
    if request.no_labels or not run.exists:
        return None
    try:
        data = run.config.data
        reader = locate(data.format, run.folder / "config.toml")
        data = data.model_copy(update={"format": reader})
        return KnownLabels(data, task, card.classes, same_file_only=True)
    except InputError as error:
        log.warning(
            "The run's labels are not shown; name any with --data and --format. %s",
            first_line(error).split(". ")[0],
        )
        return None


def _add(
    request: Request,
    card: Card,
    predictor: Predictor,
    labels: Mapping[Task, KnownLabels | None],
    pages: Mapping[Task, Page],
    id: str,
    source: Source,
    kept_scores: Path | None,
) -> None:
    """Put a recording on the page of each track. They share one copy of it."""
    from spirit.inference.inputs import folder_rate, open_input

    folder_fps = folder_rate(source, card, request.folder_fps)
    frames, _, _ = open_input(source, card, folder_fps)
    known = {task: own.of(id, source) for task, own in labels.items() if own}
    if not (scores := read_finished(kept_scores)):
        keep_finished(kept_scores, scores := predictor.predict(source, folder_fps=folder_fps))
    recording, device = recording_identity(source, folder_fps), str(predictor._device.place)
    first = next(iter(pages.values()))
    copy = copy_of(first, recording, frames, card.crop, scores, request.show_out_of_body, device)
    for task, page in pages.items():
        own, course = (scores, card.course) if page is first else (scores.of(task.track), None)
        source_of_labels, video = labels[task], known.get(task)
        flags = source_of_labels.flags(video, frames, own) if source_of_labels and video else None
        doubt = doubt_of(own, predictor.tracks[task.track], course) if task.is_exclusive else None
        model = request.run.resolve().name
        page.add(Reviewed(id, recording, copy, per_sample(own), flags, model, doubt))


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
