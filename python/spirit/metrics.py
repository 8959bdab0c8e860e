"""The metrics of `spirit score`, for arrays in a program of your own. This imports no torch.

results = spirit.metrics.triplets(truth, scores, ontology)
print(results["ap"]["ivt"])
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spirit.data.labels.clock import Clock
from spirit.data.records import MAX_CLASSES, UNLABELLED, Classes, Video
from spirit.errors import InputError
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.rules import Protocol, Rules
from spirit.evaluation.scoring import Origin, score_predictions
from spirit.evaluation.tasks import task_named
from spirit.loader import Ontology

__all__ = ["phases", "triplets"]
Array = NDArray[Any]


def triplets(
    truth: Iterable[ArrayLike],
    scores: Iterable[ArrayLike],
    ontology: Ontology | Sequence[str],
    *,
    protocol: Protocol = "paper",
    nulls: bool = True,
) -> dict[str, Any]:
    """Score predicted triplets, and return what `spirit score --json` prints.

    In the results, each video is named by its place in the lists, from "0".

    Args:
        truth: For each video, an array [N, K] of 0 and 1: which of the K triplets each frame shows.
        scores: For each video, an array [N, K] of probabilities, or of logits. They are taken
            as logits if any lies outside 0 to 1.
        ontology: What the K columns mean: a `spirit.loader.Ontology`, or each column's name as
            "instrument,verb,target", which is what a model's `classes` holds.
        protocol: "starter-kit" rounds and averages as the MultiBypassTriplets2026 kit does.
        nulls: Count the null triplets in AP_IVT.

    Raises:
        InputError: An array has the wrong shape or values. The message names it.
    """
    rules = Rules.of(protocol, nulls)
    classes = _triplet_classes(ontology)
    count, videos = len(classes.names("triplet")), []
    for k, (true, said) in enumerate(_paired(truth, scores, "scores")):
        _check_columns(true, f"truth[{k}]", count, "triplets")
        _check_columns(said, f"scores[{k}]", count, "triplets")
        _check_lengths(true, said, k, "scores")
        if not ((true == 0) | (true == 1)).all():
            raise InputError(f"truth[{k}] must hold only 0 and 1; are truth and scores swapped?")
        numbers = np.arange(len(true))
        video = Video(str(k), Path(f"truth[{k}]"), numbers, triplets=true.astype(bool))
        videos.append((video, Prediction(Path(f"scores[{k}]"), numbers, said.astype(np.float64))))
    return _score(videos, classes, "triplets", rules)


def phases(
    truth: Iterable[ArrayLike],
    predicted: Iterable[ArrayLike],
    classes: Sequence[str] | None = None,
    *,
    fps: float = 1,
    relaxed: float = 0,
    background: int | str | Sequence[int | str] = (),
) -> dict[str, Any]:
    """Score predicted phases, and return what `spirit score --json` prints.

    In the results, each video is named by its place in the lists, from "0".

    Args:
        truth: For each video, an array [N] of phase ids from 0. A frame with -1 has no label: it
            is not scored, and it ends a segment.
        predicted: For each video, an array [N] of ids, or an array [N, C] of probabilities or
            logits, which also gives mAP. An id of -1 or a row of zeros is no phase, and is wrong.
        classes: The phases' names, or a model's `classes`. By default a phase is named by its id.
        fps: How many rows make a second, for the errors in seconds and for `relaxed`.
        relaxed: Forgive a change of phase that is this many seconds early or late.
        background: The class or classes, by id or name, that edit and segmental F1 leave out.

    Raises:
        InputError: An array has the wrong shape or values. The message names it.
    """
    if not 0.001 <= fps <= 1000:
        raise InputError(f"fps must be a number of rows a second from 0.001 to 1000, not {fps!r}")
    arrays = _paired(truth, predicted, "predicted")
    names = _phase_names(classes, arrays)
    clock, videos = Clock(Fraction(float(fps)).limit_denominator(1001)), []
    for k, (true, said) in enumerate(arrays):
        ids, numbers = _ids(true, f"truth[{k}]", len(names)), np.arange(len(true))
        if (ids == UNLABELLED).all():
            raise InputError(f"truth[{k}] has no labelled frame, since all its ids are -1")
        place = f"predicted[{k}]"
        if _are_scores(said):
            _check_columns(said, place, len(names), "phases")
            prediction = Prediction(Path(place), numbers, said.astype(np.float64))
        else:
            prediction = Prediction(Path(place), numbers, None, _ids(said, place, len(names)))
        _check_lengths(true, said, k, "predicted")
        video = Video(str(k), Path(f"truth[{k}]"), numbers, phases=ids, clock=clock, label_fps=None)
        videos.append((video, prediction))
    given = np.atleast_1d(np.array(background, object)).tolist()
    by_id = dict(enumerate(names))
    rules = Rules.of(relaxed=relaxed, background=[by_id.get(name, name) for name in given])
    return _score(videos, Classes(phases=names), "phases", rules)


def _score(
    videos: list[tuple[Video, Prediction]], classes: Classes, task: str, rules: Rules
) -> dict[str, Any]:
    origin = Origin("the given arrays", names={"run": None, "dataset": None})
    return score_predictions(videos, classes, task_named(task), rules, origin).results


def _paired(
    truth: Iterable[ArrayLike], predicted: Iterable[ArrayLike], name: str
) -> list[tuple[Array, Array]]:
    true, said = _arrays(truth, "truth"), _arrays(predicted, name)
    if len(true) != len(said):
        raise InputError(f"truth has {len(true)} videos, but {name} has {len(said)}")
    return list(zip(true, said, strict=True))


def _arrays(videos: Iterable[Any], name: str) -> list[Array]:
    """Return each video's values as an array of finite numbers."""
    is_one_video = getattr(videos, "ndim", None) == 1
    if is_one_video or isinstance(videos, str | dict) or not isinstance(videos, Iterable):
        raise InputError(f"{name} must be a list of arrays, one per video. For one, pass [{name}]")
    arrays = []
    for k, values in enumerate(videos):
        # A tensor may be on a GPU, need its gradient, or have a type that NumPy lacks.
        values = values.detach().cpu().double() if hasattr(values, "detach") else values
        try:
            array = np.asarray(values)
        except ValueError:
            raise InputError(f"{name}[{k}] has rows of different lengths") from None
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name}[{k}] must hold numbers, but its type is {array.dtype}")
        if not array.ndim:
            raise InputError(f"{name} must have an array for each video. For one, pass [{name}]")
        if not array.size:
            raise InputError(f"{name}[{k}] is empty: its shape is {array.shape}")
        if not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(f"{name}[{k}] has NaN or an infinite value in row {row}")
        arrays.append(array)
    if not arrays:
        raise InputError(f"{name} has no videos")
    return arrays


def _check_columns(array: Array, name: str, count: int, noun: str) -> None:
    if array.shape[1:] == (count,):
        return
    message = f"{name} has the shape {array.shape}, but {count} {noun} need (frames, {count})"
    if array.shape == (count,):
        message += ". Pass a list with an array for each video, even if there is only one"
    elif array.ndim == 2 and len(array) == count:
        message += ". Transpose it"
    raise InputError(message)


def _check_lengths(true: Array, said: Array, k: int, name: str) -> None:
    if len(true) != len(said):
        raise InputError(
            f"truth[{k}] has {len(true):,} frames, but {name}[{k}] has {len(said):,}: its shape is "
            f"{said.shape}, and frames must come first"
        )


def _are_scores(array: Array) -> bool:
    """A single column holds ids."""
    return array.shape[1:] not in ((), (1,))


def _triplet_classes(ontology: Ontology | Sequence[str]) -> Classes:
    if isinstance(ontology, Ontology):
        return Classes(ontology)
    names = list(ontology) if isinstance(ontology, Iterable) else []
    if not names or not all(isinstance(name, str) and name.count(",") == 2 for name in names):
        raise InputError(
            "ontology must be a spirit.loader.Ontology, or a list of names such as "
            f'"grasper,retract,liver", but it is {ontology!r:.60}'
        )
    return task_named("triplets").classes_named(names)


def _phase_names(classes: Sequence[str] | None, arrays: list[tuple[Array, Array]]) -> list[str]:
    """Return the names that were given, or else one for each column of scores or each id."""
    if classes is not None:
        names = list(map(str, classes))
        if not names or len(set(names)) < len(names):
            raise InputError(f"classes must name each phase once, but it is {classes!r:.60}")
        return names
    for k, (true, said) in enumerate(arrays):
        if _are_scores(said):
            _check_lengths(true, said, k, "predicted")
            return [str(id) for id in range(said.shape[1])]
    largest = max(int(array.max()) for pair in arrays for array in pair)
    if largest == 255 and not any((array == 254).any() for pair in arrays for array in pair):
        raise InputError("truth or predicted has the id 255. For a frame without a label, use -1")
    return [str(id) for id in range(min(largest + 1, MAX_CLASSES))]


def _ids(array: Array, name: str, count: int) -> NDArray[np.int64]:
    if _are_scores(array):
        raise InputError(f"{name} has the shape {array.shape}, but it must have one id per frame")
    values = array.ravel()
    is_wrong = (values != values // 1) | (values < UNLABELLED) | (values >= count)
    if is_wrong.any():
        raise InputError(
            f"{name} has {values[is_wrong][0]:g} in row {is_wrong.argmax()}, but a phase's id is a "
            f"whole number from 0 to {max(count - 1, 0)}, or -1 for none"
        )
    return values.astype(np.int64)
