"""Phase predictions: a folder of `<video>-phase.txt`, and of `<video>-scores.csv` beside ours."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import tidied
from spirit.data.readers.phase_file import ENDING, PREDICTED, read_columns, read_phase_file
from spirit.data.readers.phase_values import PhaseValues, Spelling
from spirit.data.records import UNLABELLED, Integers
from spirit.data.sources.layout import label_files
from spirit.errors import InputError, first_line, some
from spirit.evaluation.predictions.about import About, read_about, write_about
from spirit.evaluation.predictions.arrays import SUFFIXES, as_scores, read_array
from spirit.evaluation.predictions.scores import Prediction, Scores, best_classes, format_rows
from spirit.evaluation.predictions.spreadsheets import csv_text
from spirit.storage.files import read_text, write_text

NO_PHASE = "(none)"
SCORES_ENDING = "-scores.csv"


def _cells(names: Sequence[str]) -> list[str]:
    """A name that a spreadsheet would run as a formula is written as its id."""
    return [str(id) if name[:1] in "=+-@" else name for id, name in enumerate(names)]


def write_phase_files(folder: Path, video: str, scores: Scores, names: Sequence[str]) -> None:
    """Write a video's scores, and its phases under a header that says that they are a model's."""
    numbers = scores.numbers.tolist()
    rows = [f"{n},{row}\n" for n, row in zip(numbers, format_rows(scores.values), strict=True)]
    write_text(folder / f"{video}{SCORES_ENDING}", csv_text([["frame", *names]]) + "".join(rows))
    # Where names are numbers, the header says what the values are, so the file stands alone.
    if not PhaseValues(names).numbered:
        title, cells = "Phase", _cells(names)
    elif _cells(names) == list(names):
        title, cells = "Phase name", list(names)
    else:
        title, cells = "Phase id", [str(id) for id in range(len(names))]
    labels = [
        f"{number}\t{NO_PHASE if id == UNLABELLED else cells[id]}\n"
        for number, id in zip(numbers, best_classes(scores.values), strict=True)
    ]
    write_text(folder / f"{video}{ENDING}", f"Frame\t{title}\t{PREDICTED}\n" + "".join(labels))


def numbers_per_second(scores: Scores) -> float:
    """Return how many of a video's frame numbers make a second."""
    seconds = np.ptp(scores.seconds) if len(scores.seconds) else 0
    return float(np.ptp(scores.numbers) / seconds if seconds else scores.label_fps)


def write_phases(folder: Path, videos: Mapping[str, Scores], about: About) -> None:
    """Write a run's own folder of predictions."""
    for video, scores in videos.items():
        write_phase_files(folder, video, scores, about.classes.phases)
    rates = {video: numbers_per_second(scores) for video, scores in videos.items()}
    write_about(folder, replace(about, rates=rates))


def phase_files(path: Path) -> dict[str, Path]:
    """Map video ids to the phase files in a folder, or to one file."""
    if path.is_dir():
        return label_files(path, (), ENDING)
    return {path.name[: -len(ENDING)]: path} if path.name.lower().endswith(ENDING) else {}


def read_phases(path: Path, names: Sequence[str], spelling: Spelling | None = None) -> Prediction:
    """Read one video's phase file or array. `spelling` says what others' values are."""
    if path.suffix.lower() in SUFFIXES:
        return _read_array(path, names, spelling)
    if about := read_about(path):
        return _read_ours(path, about.classes.phases, names, spelling)
    numbers, phases = read_phase_file(path, names, spelling)
    return Prediction(path, numbers, _scores_beside(path, numbers, names), phases)


def _read_array(path: Path, names: Sequence[str], spelling: Spelling | None) -> Prediction:
    numbers, values = read_array(path)
    if values.ndim == 1 or (values.shape[1] == 1 and len(names) > 1):
        cells = [f"{value:.12g}" for value in values.ravel().tolist()]
        return Prediction(
            path, numbers, None, np.array(PhaseValues(names).ids(cells, path, spelling))
        )
    scores = as_scores(path, values, len(names), "phases")
    return Prediction(path, numbers, scores, scores.argmax(axis=1))


def _read_ours(
    path: Path, written: Sequence[str], names: Sequence[str], spelling: Spelling | None
) -> Prediction:
    """Read a file of a model whose phases were `written`, and number them as `names` does."""
    reader = PhaseValues(written)
    numbers, values, declared = read_columns(path, reader)
    scores = _scores_beside(path, numbers, written)
    cells = _cells(written)
    has_none = np.equal(values, NO_PHASE)
    if NO_PHASE in written:
        has_none &= scores is not None and ~scores.any(axis=1)
    elif has_none.any():
        other = next((value for value in values if value != NO_PHASE), cells[0])
        values = [other if value == NO_PHASE else value for value in values]
    if spelling or declared or not set(values) <= set(cells):
        phases = np.array(reader.ids(values, path, spelling or declared))
    elif len(set(cells)) == len(cells):
        ids = {value: id for id, value in enumerate(cells)}
        phases = np.array([ids[value] for value in values])
    elif scores is not None:
        # Under a plain header, one phase's id may be another's name. The scores tell them apart.
        phases = scores.argmax(axis=1)
    else:
        raise InputError(f"{path}: its ids and names clash; predict again, to write it anew")
    known = {name_key(name): id for id, name in enumerate(names)}
    if unknown := [name for name in written if name_key(name) not in known]:
        raise InputError(
            f"{path}: is from a model of the phases {some(unknown)}, which the labels do not "
            f"have; they have {some(names, 8)}"
        )
    renumbered = np.array([known[name_key(name)] for name in written])
    if scores is not None:
        columns = np.zeros((len(scores), len(names)))
        columns[:, renumbered] = scores
        scores = columns
    return Prediction(path, numbers, scores, np.where(has_none, UNLABELLED, renumbered[phases]))


def _scores_beside(
    file: Path, numbers: Integers, names: Sequence[str]
) -> NDArray[np.float64] | None:
    path = file.with_name(f"{file.name[: -len(ENDING)]}{SCORES_ENDING}")
    if not path.exists():
        return None
    text, classes = read_text(path), len(names)
    try:
        table = np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, ndmin=2)
    except ValueError as error:
        raise InputError(f"{path}: {first_line(error)}") from None
    if table.shape[1] != classes + 1:
        raise InputError(f"{path}: has {table.shape[1] - 1} scores a row, for {classes} phases")
    table = table[np.argsort(table[:, 0])]
    if not np.array_equal(table[:, 0], numbers):
        raise InputError(f"{path}: its frames are not those of the {ENDING} file beside it")
    if len(wrong := numbers[~np.isfinite(table).all(axis=1)]):
        raise InputError(f"{path}: has NaN or infinite scores at frame {some(wrong)}")
    # Columns that are headed by the phases' names may stand in any order.
    headers = [name_key(tidied(cell)) for cell in next(csv.reader(io.StringIO(text)))[1:]]
    keys = [name_key(name) for name in names]
    columns = map(headers.index, keys) if set(headers) == set(keys) else range(classes)
    return table[:, 1:][:, list(columns)]
