"""`spirit review`: predictions on a page where a person can correct them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from spirit.config.plugins.trust import locate
from spirit.config.schema import Data
from spirit.config.settings import for_dataset, refuse_unused
from spirit.data.recordings import dropped_ids
from spirit.data.sources.arguments import find_inputs
from spirit.data.sources.joined import Source
from spirit.errors import InputError, first_line, log, some
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.card import Card, open_cards
from spirit.storage.outputs import prepare_folder
from spirit.storage.runner import Runner, Work
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.study.doubts import doubt_of
from spirit.study.review.copies import COPIES, copy_of, recording_identity, remove_unused_copies
from spirit.study.review.labels import KnownLabels
from spirit.study.review.page import Page, Reviewed
from spirit.study.review.stretches import per_sample
from spirit.study.sources import SETTINGS

PAGE = "index.html"
Echo = Callable[[Path], object]


def review(
    run: Path,
    inputs: Sequence[Path],
    *,
    out: Path,
    data: Path | None = None,
    format: str | None = None,
    overrides: Sequence[str] = (),
    no_labels: bool = False,
    show_out_of_body: bool = False,
    threshold: float = 0.5,
    join: bool = False,
    folder_fps: float | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    overwrite: bool = False,
    echo: Echo | None = None,
) -> None:
    """Predict recordings, and add them to a review folder: a page for each track, and videos.

    Args:
        run: A run, an ensemble or a weights file.
        inputs: Videos, folders of frames, or folders of those.
        out: The review folder.
        data: Labels to show. By default, those of the run's dataset are shown.
        format: The layout of `data`.
        overrides: Settings for reading `data`, and `data.drop`, each as KEY=VALUE.
        no_labels: Do not show the labels of the run's dataset.
        show_out_of_body: Do not hide out-of-body frames in the videos.
        threshold: The least score at which a triplet or an event counts as present.
        join: The videos of each folder are one recording.
        folder_fps: How many file numbers make a second in a folder of frames.
        device: "auto" takes CUDA if there is one.
        overwrite: Replace an index.html that is not a review.
        echo: Is given the path of the page, once that is written.

    Raises:
        InputError: The run or a recording cannot be used. The other recordings are added first.
    """
    if bool(data) != bool(format):
        raise InputError("--data and --format go together")
    if no_labels and data:
        raise InputError("--no-labels and --data do not go together")
    # The model fixes the rate of labels, and without a dataset there are none to read.
    used = [key for key in SETTINGS if key != "data.label_fps"] if data else ["data.drop"]
    refuse_unused(overrides, used, "`spirit review`" if data else "`spirit review` without --data")
    labels = for_dataset(data, format, overrides).data
    ensemble = Ensemble.of([run])
    card, trained = open_cards(ensemble.weights)[0], Run(ensemble.weights[0].parent)
    placed = Tracks.named(card.task, card.further).placed(out / PAGE)
    links = {task.name: path.name for task, path in placed} if card.further else {}
    with review_folder("review", recordings_in(inputs, join, labels.drop), out) as runner:
        pages = {}
        for task, path in placed:
            least = None if task.is_exclusive else threshold
            pages[task] = Page(path, task, card.classes, least, overwrite, card.label_fps, links)
        known = {
            task: _known_labels(labels, card, task, trained) for task in pages if not no_labels
        }
        first = next(iter(pages.values()))

        # Only now is torch imported, which takes seconds.
        from spirit.inference.inputs import folder_rate, open_input
        from spirit.inference.predictor import Predictor

        predictor = Predictor(run, device=device)

        def add(name: str, source: Source) -> None:
            """Put a recording on the page of each track. They share one copy of it."""
            rate = folder_rate(source, card, folder_fps)
            frames, _, _ = open_input(source, card, rate)
            videos = {task: own.of(name, source) for task, own in known.items() if own}
            scores = predictor.predict(source, folder_fps=rate)
            recording, place = recording_identity(source, rate), str(predictor._device.place)
            copy = copy_of(
                first, source, recording, frames, card.crop, scores, show_out_of_body, place
            )
            for task, page in pages.items():
                own = scores if page is first else scores.of(task.track)
                course = card.course_of(task.track)
                finder, video = known.get(task), videos.get(task)
                flags = finder.flags(video, frames, own) if finder and video else None
                names = task.class_names(card.classes)
                doubt = doubt_of(own, names, course) if task.is_exclusive else None
                model = run.resolve().name
                page.add(Reviewed(name, recording, copy, per_sample(own), flags, model, doubt))

        fill_pages(runner, list(pages.values()), add, echo)


def recordings_in(
    inputs: Sequence[Path], join: bool, drop: Sequence[str] = ()
) -> dict[str, Source]:
    """Name the recordings that were given, without those of `data.drop`."""
    recordings = find_inputs(inputs, join)
    if len(recordings) > len(inputs) and not join:
        log.info("Each video is reviewed apart. If a folder's files are one operation, add --join")
    for id in set(dropped_ids(drop, recordings, "the list of videos")):
        del recordings[id]
    if not recordings:
        raise InputError("data.drop leaves no video to review")
    return recordings


@contextmanager
def review_folder(command: str, recordings: dict[str, Source], out: Path) -> Iterator[Runner]:
    """Lock a review folder. Its pages know each recording by its content, and drop none."""
    with Runner(command, recordings, [out]) as runner:
        runner.extend(out)
        runner.folder(out)
        prepare_folder(out / COPIES)
        yield runner


def fill_pages(runner: Runner, pages: Sequence[Page], add: Work, echo: Echo | None) -> None:
    """Call `add` for each recording, and save the pages as they grow."""
    folder = pages[0].path.parent

    def save() -> None:
        for page in pages:
            page.save()
        remove_unused_copies(folder)

    runner.run(add, save=save)
    if shown := pages[0].not_hidden():
        log.warning("Out-of-body frames are not hidden in %s, and the page says so", some(shown))
    if runner.done:
        log.warning("%s: holds patient images; keep it as you do the recordings", folder)
        log.info("Open this in a browser:")
        if echo:
            echo(pages[0].path)


def _known_labels(given: Data, card: Card, task: Task, run: Run) -> KnownLabels | None:
    if given.root:
        return KnownLabels(given, task, card.classes, False, task.track not in card.further)
    if not run.exists:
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
