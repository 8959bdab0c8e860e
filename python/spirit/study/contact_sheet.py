"""Frames beside their labels, for checking alignment by eye."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from spirit.data.records import Classes, Video, plural
from spirit.data.sampling import Recording
from spirit.data.sources.stills import StillAt
from spirit.errors import InputError
from spirit.loader import LoaderError
from spirit.storage.files import replacing

COLUMNS = 6
MAX_VIDEOS = 40
_NOTE_STYLE: dict[str, Any] = {"fontsize": 6, "color": "white", "backgroundcolor": "black"}


def _caption(video: Video, row: int, classes: Classes) -> list[str]:
    lines = []
    for track in classes.tracks:
        names = classes.names(track)
        shown = [names[k] for k in np.flatnonzero(video.flags(track, len(names))[row])]
        if video.annotated(track)[row]:
            lines += [f"[{name}]" if track == "phase" else name for name in shown]
            lines += [] if shown else [f"no {plural(track)}"]
    return lines


def _telling_rows(video: Video, classes: Classes) -> list[int]:
    """Choose the frames on both sides of a few changes of label, where a shift shows most."""
    columns = [video.flags(track, len(classes.names(track))) for track in classes.tracks]
    changes = np.flatnonzero(np.diff(np.hstack(columns).astype(int), axis=0).any(axis=1))
    if len(changes) < COLUMNS // 2:
        return sorted(set(np.linspace(0, len(video.numbers) - 1, COLUMNS).astype(int).tolist()))
    chosen = changes[np.linspace(0, len(changes) - 1, COLUMNS // 2).astype(int)]
    return [int(change) + side for change in chosen for side in (0, 1)]


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".pdf"):
        raise InputError(f"{path}: a contact sheet's name must end in .png, .jpg or .pdf")


def draw_contact_sheet(
    recordings: Sequence[Recording], classes: Classes, still_at: StillAt, path: Path
) -> None:
    """Draw a row for each of up to 40 videos, spread over the dataset."""
    sources: set[Path] = set()
    shown = [r for r in recordings if len(r.video.numbers)]
    shown = shown[:: -(-len(shown) // MAX_VIDEOS) or 1]
    height = 2.2 * max(len(shown), 1)
    figure = Figure(figsize=(2.6 * COLUMNS, height))
    grid = figure.add_gridspec(max(len(shown), 1), COLUMNS, left=0.01, right=0.99, wspace=0.05)
    grid.update(top=1 - 0.25 / height, bottom=0.55 / height, hspace=0.55)
    for line, recording in enumerate(shown):
        video = recording.video
        for column, row in enumerate(_telling_rows(video, classes)):
            axes, second = figure.add_subplot(grid[line, column]), video.seconds[row]
            axes.set(xticks=[], yticks=[])
            title = f"{video.id} #{video.numbers[row]}, {int(second // 60)}:{second % 60:02.4g}"
            lines = _caption(video, row, classes)
            try:
                still = still_at(video.id, float(video.seconds[row]))
            except LoaderError:
                lines.append("cannot be decoded")
            else:
                sources.update(still.sources)
                axes.imshow(still.pixels)
                if still.note:
                    note = textwrap.fill(still.note, 28)
                    axes.text(0.03, 0.03, note, transform=axes.transAxes, **_NOTE_STYLE)
            axes.set_title(title, fontsize=8, pad=3, parse_math=False)
            axes.set_xlabel("\n".join(lines), fontsize=7, parse_math=False)
    with replacing(path, sources) as partial:
        figure.savefig(partial, dpi=100)
