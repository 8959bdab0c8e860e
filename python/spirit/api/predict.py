"""`spirit predict`: several recordings into files, whatever happens to one of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spirit.datasets.classes import name_key
from spirit.datasets.joined import Source, by_folder, may_be_one_recording, parts_of, source_from
from spirit.datasets.layout import holds_frames, listed_recordings, recording_id, recordings
from spirit.datasets.sampling import Sampling
from spirit.errors import InputError, log
from spirit.loader import LoaderError
from spirit.models.card import Card, open_card
from spirit.predictions.scores import Scores
from spirit.predictions.spreadsheets import write_scores, write_segments
from spirit.predictions.triplets import write_triplets
from spirit.runs.ensembles import Ensemble
from spirit.tasks import task_named
from spirit.trust import Trust


@dataclass(frozen=True)
class Request:
    """What to predict with, and what to write. `overlay` and `attention` are folders."""

    runs: Sequence[Path]
    out: Path
    segments: Path | None = None
    overlay: Path | None = None
    attention: Path | None = None
    attention_frames: Sequence[int] = ()
    threshold: float = 0.5
    folder_fps: float | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    trust_code: bool = False


@dataclass(frozen=True)
class Outcome:
    card: Card
    names: list[str]
    online: bool
    videos: dict[str, Scores]
    failed: list[Source]


def find_inputs(paths: Sequence[Path], join: bool = False) -> dict[str, Source]:
    """Name each recording. A folder that holds recordings, and not frames, stands for them.

    Args:
        join: The videos of a folder are one recording, unless videos.csv lists them.
    """
    found: dict[str, tuple[str, Source]] = {}
    listed = _listed_among(paths)
    for given in paths:
        is_collection = given.is_dir() and not holds_frames(given)
        inside = _recordings_in(given, join) if is_collection else []
        for id, source in inside or [listed.get(given, (_name(given), given))]:
            _, other = found.get(name_key(id), (id, source))
            if [p.resolve() for p in parts_of(other)] != [p.resolve() for p in parts_of(source)]:
                raise InputError(
                    f"{other} and {source} would both be called {id}; predict them apart, or "
                    "with --join if each folder's videos are one recording"
                )
            found[name_key(id)] = id, source
    return dict(found.values())


def _listed_among(paths: Sequence[Path]) -> dict[Path, tuple[str, Source]]:
    """Map files to the recording that the videos.csv beside them lists, if all of it is given."""
    listed: dict[Path, tuple[str, Source]] = {}
    for folder in {path.parent for path in paths if path.is_file()}:
        if (folder / "videos.csv").is_file():
            # A fault in that list must not keep a single file from being predicted.
            with suppress(InputError):
                for id, source in listed_recordings(folder, list(recordings(folder))).items():
                    if set(parts_of(source)) <= set(paths):
                        listed |= dict.fromkeys(parts_of(source), (id, source))
    return listed


def _name(path: Path) -> str:
    return recording_id(Path(os.path.abspath(path)))  # noqa: PTH100 - a link keeps its name


def _recordings_in(folder: Path, join: bool) -> list[tuple[str, Source]]:
    found = list(recordings(folder))
    named = list(listed_recordings(folder, found).items())
    # A dataset's videos.csv lies beside its folder of videos.
    root = folder.absolute().parent
    if not named and (root / "videos.csv").is_file() and not may_be_one_recording(folder):
        inside = {path.absolute(): path for path in found}
        for id, source in listed_recordings(root, list(recordings(root))).items():
            if inside.keys() >= set(parts_of(source)):
                named.append((id, source_from(inside[part] for part in parts_of(source))))
    taken = {part for _, source in named for part in parts_of(source)}
    rest = [path for path in found if path not in taken]
    if join:
        folders = by_folder(path for path in rest if path.is_file())
        named += [(_name(parent), source) for parent, source in folders.items()]
        rest = [path for path in rest if path.is_dir()]
    return [*named, *((_name(path), path) for path in rest)]


def _check_outputs(request: Request, card: Card, inputs: dict[str, Source]) -> None:
    out, suffix = request.out, request.out.suffix.lower()
    is_folder, pattern = suffix not in (".json", ".csv"), task_named(card.task).folder_files
    if is_folder and not pattern:
        raise InputError(f"{out}: the name of predicted {card.task} must end in .json or .csv")
    files = [path for path in (None if is_folder else out, request.segments) if path]
    folders = [
        path for path in (out if is_folder else None, request.overlay, request.attention) if path
    ]
    read = [part for source in inputs.values() for part in parts_of(source)]
    taken = {path.resolve() for path in (*read, *request.runs)}
    for path in files:
        if path.is_dir() or path.resolve() in taken:
            raise InputError(
                f"{path}: is a folder, an input or another output; choose another name"
            )
        taken.add(path.resolve())
    if is_folder and pattern and any(out.glob(pattern)) and not (out / "about.json").exists():
        raise InputError(f"{out}: holds labels or others' predictions; choose another folder")
    for folder in folders + [path.parent for path in files]:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise InputError(f"{folder}: cannot be written to")


def predict(request: Request, inputs: dict[str, Source]) -> Outcome:
    trust = Trust(request.trust_code)
    cards = [open_card(path, trust) for path in Ensemble.of(request.runs).weights]
    card = cards[0]
    _check_outputs(request, card, inputs)
    if request.attention and card.model.head != "spirit":
        raise InputError("attention maps need the class queries of a SPIRIT model")

    # Only now is torch imported, which takes seconds.
    from spirit.inference import Predictor
    from spirit.inference.decoding import decoded_once

    predictor = Predictor(*request.runs, device=request.device, trust_code=request.trust_code)
    outcome = Outcome(card, predictor.classes, predictor.online, {}, [])
    try:
        for k, (id, path) in enumerate(inputs.items(), 1):
            log.info("%s (%d of %d)", path, k, len(inputs))
            try:
                samplings = [Sampling.of(card) for card in cards]
                with decoded_once(path, samplings, _shown(request, path)) as stores:
                    outcome.videos[id] = predictor._predict(path, stores, request.folder_fps)
                    _draw(request, outcome, id, path, stores)
            except (InputError, LoaderError) as error:
                log.error("%s", error)
                outcome.failed.append(path)
    finally:
        # Also after Ctrl-C: what is done is not lost.
        if outcome.videos:
            _write(request, outcome)
    return outcome


def _threshold(request: Request, card: Card) -> float | None:
    """Where a frame has one class, that is the best one, whatever its score."""
    return None if task_named(card.task).is_exclusive else request.threshold


def _shown(request: Request, path: Source) -> Sampling | None:
    if not request.overlay:
        return None
    from spirit.inference.overlay import overlay_sampling

    return overlay_sampling(path)


def _draw(
    request: Request, outcome: Outcome, id: str, path: Source, stores: dict[Sampling, Path]
) -> None:
    scores = outcome.videos[id]
    if request.overlay:
        from spirit.inference.overlay import write_overlay

        threshold = _threshold(request, outcome.card)
        video = request.overlay / f"{id}-overlay.mp4"
        write_overlay(path, stores, scores, outcome.names, threshold, video)
    if request.attention:
        from spirit.inference.attention import draw_attention
        from spirit.inference.inputs import folder_rate
        from spirit.models.weights import load_model

        model = load_model(Ensemble.of(request.runs).weights[0], Trust(request.trust_code))
        surest = int(scores.numbers[scores.values.max(axis=1).argmax()])
        rate = folder_rate(path, outcome.card, request.folder_fps)
        for number in request.attention_frames or [surest]:
            picture = request.attention / f"{id}-{number:06}.png"
            draw_attention(model, path, number, rate, picture)


def _write(request: Request, outcome: Outcome) -> None:
    out, card, task = request.out, outcome.card, task_named(outcome.card.task)
    if out.suffix.lower() == ".json":
        write_triplets(out, outcome.videos)
    elif out.suffix.lower() == ".csv":
        write_scores(out, outcome.videos, outcome.names)
    else:
        task.write_predictions(out, outcome.videos, card.classes, outcome.online)
    if request.segments:
        columns, cells = task.segment_cells(card.classes)
        write_segments(request.segments, outcome.videos, columns, cells, _threshold(request, card))
