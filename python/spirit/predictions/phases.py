"""Phase predictions: a folder of `<video>-phase.txt`, and of `<video>-scores.csv` beside ours."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spirit.datasets.layout import label_files
from spirit.datasets.readers.phase_file import ENDING, read_phase_file
from spirit.datasets.records import Integers
from spirit.errors import InputError, first_line, some
from spirit.files import check_format, read_json, read_text, write_json, write_text
from spirit.predictions.scores import Scores, format_rows
from spirit.predictions.spreadsheets import csv_text

FORMAT, VERSION = "spirit-phase-predictions", 1
ABOUT = "about.json"


def write_phases(
    folder: Path, video: str, scores: Scores, names: Sequence[str], online: bool
) -> None:
    numbers = scores.numbers.tolist()
    rows = [f"{n},{row}\n" for n, row in zip(numbers, format_rows(scores.values), strict=True)]
    write_text(folder / f"{video}-scores.csv", csv_text([["frame", *names]]) + "".join(rows))
    # A name that a spreadsheet would run as a formula is written as its id.
    safe = [str(k) if name[:1] in "=+-@" else name for k, name in enumerate(names)]
    labels = [
        f"{n}\t{safe[k]}\n" for n, k in zip(numbers, scores.values.argmax(axis=1), strict=True)
    ]
    write_text(folder / f"{video}{ENDING}", "Frame\tPhase\n" + "".join(labels))
    about = {"format": FORMAT, "version": VERSION, "phases": list(names)}
    write_json(folder / ABOUT, about | {"mode": "online" if online else "offline"})


def read_about(folder: Path) -> dict[str, str]:
    """Return what our own predictions say of themselves, or nothing for others'."""
    if not (folder / ABOUT).is_file():
        return {}
    about = read_json(folder / ABOUT)
    check_format(folder / ABOUT, about, FORMAT, VERSION)
    return about


def read_phases(
    path: Path, names: Sequence[str]
) -> dict[str, tuple[Integers, Integers, NDArray[np.float64] | None]]:
    """Return each video's frame numbers, phases, and scores if it has them."""
    files = {path.name[: -len(ENDING)]: path} if path.is_file() else label_files(path, (), ENDING)
    if not files:
        raise InputError(f"{path}: holds no files named <video>{ENDING}")
    videos = {}
    for video, file in files.items():
        numbers, phases = read_phase_file(file, names)
        beside = file.with_name(f"{video}-scores.csv")
        scores = _read_scores(beside, numbers, len(names)) if beside.exists() else None
        videos[video] = numbers, phases, scores
    return videos


def _read_scores(path: Path, numbers: Integers, classes: int) -> NDArray[np.float64]:
    text = read_text(path)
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
    return table[:, 1:]
