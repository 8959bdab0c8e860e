"""`spirit data labels`: what was read, in one form that reads back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spirit.config.schema import LABEL_KEYS
from spirit.config.settings import refuse_unused
from spirit.data.labels.tracks import UNLABELLED
from spirit.data.named_dataset import config_for, is_dataset
from spirit.data.recordings import announce, open_labels, seconds_in, without_dropped
from spirit.data.records import Classes, Video
from spirit.data.sources.joined import natural_key
from spirit.data.sources.layout import attach_recordings, how_to_convert, recordings
from spirit.evaluation.predictions.spreadsheets import as_written, csv_text
from spirit.importers.spreadsheets.headers import TRACK_COLUMNS


def labels_text(
    source: Path, format: str | None = None, overrides: Sequence[str] = ()
) -> Iterator[str]:
    """Yield CSV: the header, and then each video's rows. A model's predictions are left out.

    Args:
        source: A dataset's folder, a label file or a config.
        format: The layout of a folder; by default `table`.
        overrides: How to read the labels, and `data.drop`, each as `data.KEY=VALUE`.
    """
    refuse_unused(overrides, [*LABEL_KEYS, "data.fps", "data.drop"], "`spirit data labels`")
    if is_dataset(source):
        format = format or "table"
    data = config_for(source, format, overrides).data
    dataset = without_dropped(open_labels(data), data)
    unread: list[Path] = []
    list(recordings(dataset.root, unread=unread))
    for path in unread:
        dataset.warn(how_to_convert(path))
    announce(dataset, most=None)
    dataset.require_videos(dataset.ids)
    # Recordings only say where open ends lie, so it is no fault here if some are missing.
    found = replace(dataset, problems=[])
    attach_recordings(found)
    yield csv_text([TRACK_COLUMNS], quote_all_text=False)
    for id in sorted(found.videos, key=natural_key):
        yield csv_text(_rows(found.videos[id], dataset.classes), quote_all_text=False)


def _rows(video: Video, classes: Classes) -> Iterator[list[object]]:
    last = max(track.labels.last_second for track in video.tracks.values())
    is_open = any(np.isinf(track.ends).any() for track in video.tracks.values())
    end = max(last, seconds_in(video) or 0) if is_open else last
    for name, track in video.tracks.items():
        names = classes.names(name)
        for start, stop, id, *_ in track.until(end).merged():
            label = "" if id == UNLABELLED else names[id]
            yield [video.id, name, as_written(start), as_written(stop), label]
