"""`spirit predict`: a model's scores for many recordings, with their doubts and pictures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from spirit.config.plugins.trust import trusting
from spirit.data.sources.arguments import Given, find_inputs, paths_in
from spirit.data.sources.joined import Source, parts_of, table_of_videos
from spirit.data.sources.layout import OVERLAY_ENDING
from spirit.errors import log, show_notices, some
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.reports.tables import one_line
from spirit.evaluation.reports.terminal import timeline
from spirit.evaluation.tasks import Task, task_named
from spirit.inference.prediction_files import PredictionFiles
from spirit.models.card import Card, joint_card, open_cards
from spirit.models.identity import model_identity
from spirit.storage.runner import Runner
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.lineage import joint_lineage
from spirit.storage.runs.trained import Location
from spirit.study.doubts import DOUBTS, Doubt, doubt_of, doubt_row, read_doubts, write_doubts


def predict(
    run: Location,
    inputs: Given,
    *,
    out: Location | None = None,
    ensemble: Sequence[Location] = (),
    segments: Location | None = None,
    overlay: Location | None = None,
    attention: Location | None = None,
    at: Sequence[int] = (),
    look_every: float | None = None,
    show_out_of_body: bool = False,
    threshold: float = 0.5,
    join: bool = False,
    folder_fps: float | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    trust_code: bool = False,
    overwrite: bool = False,
    echo: Callable[[str], object] | None = None,
) -> dict[str, Scores]:
    """Predict recordings without labels, and return each one's scores by its name.

    Args:
        run: A run, an ensemble or a weights file.
        inputs: One or more videos, folders of frames, or folders of those.
        out: A .json or .csv file, or a folder for phases. It is added to if it exists.
        ensemble: Further runs, whose scores are averaged with those of `run`.
        segments: A CSV file for the start and end of each predicted phase, triplet or event.
        overlay: A folder for videos that show the predictions.
        attention: A folder for attention maps.
        at: The frames that `attention` maps. By default it maps the most confident.
        look_every: For `hmm-ensemble`: encode one frame in this many seconds, and every second
            only near a predicted change.
        show_out_of_body: Do not hide out-of-body frames in overlays and attention maps.
        threshold: The least score at which a triplet or an event counts as present.
        join: The videos of each folder are one recording.
        folder_fps: How many file numbers make a second in a folder of frames.
        device: "auto" takes CUDA if there is one.
        trust_code: Run the user's code that the runs name, such as a head.
        overwrite: Replace files that would otherwise be refused, and redo finished recordings.
        echo: Is given the timelines of the recordings' phases, as text. With it, no scores are
            collected or returned.

    Raises:
        InputError: A run or a recording cannot be used. The other recordings are written first.
    """
    show_notices()
    runs = [run, *ensemble]
    members = Ensemble.of([Path(one).expanduser() for one in runs])
    with trusting(trust_code, *runs):
        cards = open_cards(members.weights)
        if any(member.code_names for member in cards):
            # Whether a user's model is online is only known once it has been built and tested.
            from spirit.models.weights import load_model

            cards = [load_model(weights).card for weights in members.weights]
    card, task = joint_card(cards), task_named(cards[0].task)
    names = task.class_names(card.classes)
    recordings = find_inputs(paths_in(inputs), join)
    lineage = joint_lineage(members.weights)
    files = PredictionFiles(card, lineage, _path(out), _path(segments), threshold)
    overlays, maps = _path(overlay), _path(attention)
    parents = {part.parent for source in recordings.values() for part in parts_of(source)}
    runner = Runner(
        "predict",
        recordings,
        [*files.folders, *filter(None, (overlays, maps))],
        overwrite=overwrite,
        model=model_identity(members, cards),
        settings=(look_every, show_out_of_body, threshold, folder_fps),
        reads=[*map(Path, runs), *filter(None, map(table_of_videos, parents))],
    )
    with runner:
        files.open(runner)
        add_doubt = {
            own: runner.table(folder / DOUBTS, read_doubts, write_doubts, is_summary=True)
            for own, folder in files.phase_folders.items()
        }
        if overlays:
            runner.files(overlays, OVERLAY_ENDING)
        if maps:
            runner.files(maps, ".png", lambda name: [_map_name(name, number) for number in at])

        # Only now is torch imported, which takes seconds.
        from spirit.inference.predictor import Predictor

        predictor = Predictor(*runs, device=device, trust_code=trust_code, look_every=look_every)
        if overlays:
            from spirit.study.overlay import overlay_sampling, write_overlay
        if maps:
            from spirit.study.attention import draw_attention, model_for_maps

            with trusting(trust_code, *runs):
                mapped = model_for_maps(members.weights[0])
        collected: dict[str, Scores] = {}
        timelines: list[str] = []
        predicted: list[str] = []

        def work(name: str, source: Source) -> None:
            shown = overlay_sampling(source) if overlays else None
            with predictor._decoded_once(source, shown) as stores:
                scores = predictor._predict(source, stores, folder_fps)
                files.add(name, scores)
                predicted.append(name)
                for own, add in add_doubt.items():
                    add(doubt_row(_doubt(card, own, files.scores_of(own, scores))))
                if not echo:
                    collected[name] = scores
                elif task.is_exclusive:
                    timelines.append(_timeline_text(name, card, task, scores))
                if overlays:
                    # Where a frame has one class, that is the best one, whatever its score.
                    least = None if task.is_exclusive else threshold
                    path = overlays / f"{name}{OVERLAY_ENDING}"
                    place = str(predictor._device.place)
                    write_overlay(
                        source, stores, scores, names, least, path, show_out_of_body, place
                    )
            if maps:
                most_confident = int(scores.numbers[scores.values.max(axis=1).argmax()])
                for number in at or [most_confident]:
                    path = maps / _map_name(name, number)
                    draw_attention(mapped, source, number, folder_fps, path, show_out_of_body)

        def collect(name: str, source: Source) -> None:
            collected[name] = predictor.predict(source, folder_fps=folder_fps)

        runner.run(work, skipped=None if echo else collect)
        if echo and timelines:
            echo("\n".join(timelines))
        # A recording whose pictures have failed still has its scores.
        if out and (written := dict.fromkeys([*predicted, *runner.done])):
            log.info("Predictions for %s: %s", some(written), out)
            if card.further:
                log.info(
                    "Those of the further tracks: %s. To summarise them, write them with "
                    "--segments FILE.csv",
                    some(map(str, files.further_paths)),
                )
    return collected


def _path(location: Location | None) -> Path | None:
    return Path(location).expanduser() if location else None


def _map_name(name: str, number: int) -> str:
    return f"{name}-{number:06}.png"


def _doubt(card: Card, task: Task, scores: Scores) -> Doubt:
    return doubt_of(scores, task.class_names(card.classes), card.course_of(task.track))


def _timeline_text(name: str, card: Card, task: Task, scores: Scores) -> str:
    title = f"{name} ({card.mode_of(task.track)})"
    text = timeline(title, scores, task.class_names(card.classes), task.track).text()
    doubt = _doubt(card, task, scores).text
    return f"{text}\nTo check: {one_line(doubt)}\n" if doubt else f"{text}\n"
