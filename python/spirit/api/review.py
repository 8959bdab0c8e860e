"""`spirit review`: predictions on a page where a person can correct them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from spirit.cache import digest, stamp
from spirit.config.schema import Data
from spirit.datasets.joined import Source, parts_of
from spirit.errors import InputError, first_line, log
from spirit.loader import LoaderError
from spirit.models.card import Card, open_card
from spirit.review.copies import write_copy
from spirit.review.labels import KnownLabels
from spirit.review.page import Reviewed, is_review, write_page
from spirit.review.stretches import per_second
from spirit.runs.ensembles import Ensemble
from spirit.runs.folder import Run
from spirit.tasks import task_named
from spirit.trust import Trust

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


def review(request: Request, inputs: Mapping[str, Source]) -> list[Source]:
    """Write the page and its videos, and return the inputs that failed."""
    weights = Ensemble.of([request.run]).weights[0]
    card = open_card(weights, Trust(request.trust_code))
    page = request.out / PAGE
    if request.out.exists() and not request.out.is_dir():
        raise InputError(f"{request.out}: is a file; --out names a folder")
    if page.exists() and not is_review(page):
        raise InputError(f"{page}: is another page, which would be lost; choose another --out")
    labels = _known_labels(request, card, Run(weights.parent))

    # Only now is torch imported, which takes seconds.
    from spirit.inference import Predictor

    predictor = Predictor(request.run, device=request.device, trust_code=request.trust_code)
    videos: list[Reviewed] = []
    failed = []
    try:
        for k, (id, source) in enumerate(inputs.items(), 1):
            log.info("%s (%d of %d)", source, k, len(inputs))
            try:
                videos.append(_prepare(request, card, predictor, labels, id, source))
            except (InputError, LoaderError) as error:
                log.error("%s", error)
                failed.append(source)
    finally:
        # Also after Ctrl-C: what is done is not lost.
        if videos:
            task = task_named(card.task)
            threshold = None if task.is_exclusive else request.threshold
            write_page(page, videos, task, card.classes, threshold)
    if not failed:
        # Patient images that no page shows would be forgotten here.
        shown = {request.out / video.copy for video in videos}
        for copy in set((request.out / COPIES).glob("review-copy-*.mp4")) - shown:
            copy.unlink()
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
    id: str,
    source: Source,
) -> Reviewed:
    from spirit.inference.inputs import folder_rate, open_input

    folder_fps = folder_rate(source, card, request.folder_fps)
    frames, seconds, numbers = open_input(source, card, folder_fps)
    known = labels.of(id, source) if labels else None
    scores = predictor.predict(source, folder_fps=folder_fps)
    # No patient's name is in the file's, and it is never taken for a labelled recording.
    name = digest([stamp(part) for part in parts_of(source)], frames.crop, folder_fps)[:16]
    copy = f"{COPIES}/review-copy-{name}.mp4"
    if not (frames.video and (request.out / copy).exists()):
        write_copy(frames, seconds, numbers, request.out / copy)
    flags = labels.flags(known, frames, scores) if labels and known else None
    return Reviewed(id, copy, per_second(scores), flags)
