"""index.html: one file with its data, style and script, which may load only the videos by it."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from spirit.cache import digest
from spirit.datasets.records import Classes
from spirit.files import write_text
from spirit.predictions.spreadsheets import csv_text
from spirit.review import stretches
from spirit.tasks import Task

FORMAT, VERSION = "spirit-review", 1
_HERE = Path(__file__).parent
_SCRIPTS = ("corrections.js", "timeline.js", "page.js")
# A class whose score never reaches this is sent as zeros, which keeps the page small.
_LEAST_SCORE = 0.05
_NO_PREDICTION = 255


@dataclass(frozen=True)
class Reviewed:
    """One recording on the page.

    Attributes:
        copy: The video to play, relative to the page.
        values: [seconds, C]: the scores, or NaN where there are none.
        labels: [seconds, C]: what it is labelled with already, if anything.
    """

    id: str
    copy: str
    values: NDArray[np.floating]
    labels: NDArray[np.bool_] | None


def is_review(page: Path) -> bool:
    with page.open("rb") as file:
        return f'content="{FORMAT} '.encode() in file.read(1000)


def write_page(
    page: Path, videos: Sequence[Reviewed], task: Task, classes: Classes, threshold: float | None
) -> None:
    """Write the page. `threshold` is None where a second has exactly one class."""
    columns, cells = task.segment_cells(classes)
    names = task.class_names(classes)
    data = {
        "exclusive": threshold is None,
        "threshold": threshold,
        "names": [name.replace(",", ", ") if len(columns) > 1 else name for name in names],
        "columns": columns,
        "cells": [_as_csv(row) for row in cells],
        "videos": [_video(video, threshold, digest(page.resolve(), names)) for video in videos],
    }
    script = "\n".join((_HERE / name).read_text("utf-8") for name in _SCRIPTS)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_HERE), autoescape=True)
    html = environment.get_template("page.html").render(
        generator=f"{FORMAT} {VERSION}",
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(page, html)


def _as_csv(cells: Sequence[str]) -> str:
    return csv_text([cells]).removesuffix("\n")


def _video(video: Reviewed, threshold: float | None, page_key: str) -> dict[str, Any]:
    flags = stretches.predicted(video.values, threshold)
    kept = np.flatnonzero(flags.any(axis=0) | (video.values >= _LEAST_SCORE).any(axis=0))
    percent = np.nan_to_num(np.rint(100 * video.values), nan=_NO_PREDICTION).astype(np.uint8)
    return {
        "id": video.id,
        "cell": _as_csv([video.id]),
        # Corrections are kept in the browser under this, so they outlast writing the page again.
        "key": digest(page_key, video.id, len(flags)),
        "copy": video.copy,
        "seconds": len(flags),
        "predicted": stretches.stretches(flags),
        "labels": None if video.labels is None else stretches.stretches(video.labels),
        "doubts": stretches.doubts(video.values, threshold),
        "scores": {int(id): base64.b64encode(percent[:, id].tobytes()).decode() for id in kept},
    }
