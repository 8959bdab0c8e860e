"""Reading back the table of scores that `spirit predict --out FILE.csv` writes."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from pathlib import Path

import numpy as np

from spirit.data.labels.tables import find_delimiter, tidied
from spirit.errors import InputError, first_line
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.predictions.spreadsheets import score_header
from spirit.storage.files import read_text

HEADER = score_header([])


def read_score_table(path: Path) -> tuple[list[str], dict[str, Prediction]] | None:
    """Return the class names and each video's predictions, or nothing for another kind of table."""
    text = read_text(path, limit_mb=2048)
    delimiter = find_delimiter(text, HEADER)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    header = [tidied(cell) for cell in next(reader, [])]
    if header[:3] != HEADER:
        return None
    rows = defaultdict(list)
    try:
        for video, *cells in filter(any, reader):
            if len(cells) != len(header) - 1:
                raise ValueError(f"has {len(cells) + 1} cells, and the header {len(header)}")
            rows[tidied(video)].append(np.array([c.replace(",", ".") for c in cells], float))
            if not np.isfinite(rows[tidied(video)][-1]).all():
                raise ValueError("has NaN or infinite scores")
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: row {reader.line_num}: {first_line(error)}") from None
    videos = {}
    for video, own in rows.items():
        table = np.array(sorted(own, key=lambda row: row[0]))
        if (np.diff(table[:, 0]) == 0).any():
            raise InputError(f"{path}: has a frame of {video} twice")
        numbers = table[:, 0].astype(np.int64)
        videos[video] = Prediction(path, numbers, table[:, 2:], seconds=table[:, 1])
    return header[3:], videos
