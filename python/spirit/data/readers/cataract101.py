"""Cataract-101. A phase lasts from its start to the next one, or to the video's end."""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction

import numpy as np

from spirit.data.labels.classes import from_lists
from spirit.data.labels.tables import Sheet, read_sheet
from spirit.data.readers import base
from spirit.data.records import MAX_SECONDS, Clock, Dataset, Video

MAX_FRAMES = 20_000_000


class Reader(base.Reader):
    layout = "videos/case_269.mp4, videos.csv, phases.csv and annotations.csv"

    def read(self, dataset: Dataset) -> None:
        if (dataset.root / "annotations.csv").exists():
            _read_tables(dataset)


def _sheet(dataset: Dataset, name: str, *required: str) -> Sheet:
    sheet = read_sheet(dataset.root / name, dict.fromkeys([*required, "surgeon"], ()), required)
    for fault in sheet.faults:
        dataset.error(fault)
    return sheet


def _whole(sheet: Sheet, row: int, column: str) -> int:
    text = sheet.rows[row][column]
    if not text.isdecimal() or len(text) > 12:
        raise sheet.fault(row, f"has {column} {text!r:.40}, which is not a whole number")
    return int(text)


def _read_tables(dataset: Dataset) -> None:
    table = _sheet(dataset, "phases.csv", "phase", "meaning")
    names = sorted((_whole(table, row, "phase"), table.rows[row]["meaning"]) for row in table.rows)
    dataset.classes = from_lists({"phases": [name for _, name in names]}, table.path)
    place = {phase: k for k, (phase, _) in enumerate(names)}

    marks = _sheet(dataset, "annotations.csv", "videoid", "frameno", "phase")
    starts: dict[str, dict[int, int]] = defaultdict(dict)
    for row, cells in marks.rows.items():
        id = f"case_{cells['videoid']}"
        with dataset.collecting(id):
            frame, phase = _whole(marks, row, "frameno"), _whole(marks, row, "phase")
            if phase not in place:
                raise marks.fault(row, f"has phase {phase}, which phases.csv does not list")
            if starts[id].setdefault(frame, place[phase]) != place[phase]:
                raise marks.fault(row, f"starts a second phase at frame {frame}")

    videos = _sheet(dataset, "videos.csv", "videoid", "frames", "fps")
    for row, cells in videos.rows.items():
        id = f"case_{cells['videoid']}"
        with dataset.collecting(id):
            if not (changes := starts.pop(id, None)):
                continue
            count, rate = _whole(videos, row, "frames"), _rate(videos, row)
            if count > MAX_FRAMES or count > MAX_SECONDS * rate:
                raise videos.fault(row, "is past the limit of 100 hours or 20 million frames")
            frames, phases = np.array(sorted(changes.items())).T
            if frames[-1] > count or frames[0] >= count:
                raise videos.fault(row, f"has {count} frames, but a phase starts at {frames[-1]}")
            numbers = np.arange(frames[0], count)
            dataset.videos[id] = Video(
                id,
                marks.path,
                numbers,
                phases=phases[np.searchsorted(frames, numbers, side="right") - 1],
                clock=Clock(rate),
                facts={"surgeon": cells["surgeon"]} if cells.get("surgeon") else {},
            )
    for id in starts:
        dataset.error(f"{marks.path}: has phases for {id}, which videos.csv does not list", id)


def _rate(videos: Sheet, row: int) -> Fraction:
    text = videos.rows[row]["fps"].replace(",", ".")
    if not (text.replace(".", "", 1).isdecimal() and 1 <= float(text) <= 1000):
        raise videos.fault(row, f"has FPS {text!r:.40}, which is not a rate from 1 to 1000")
    return Fraction(float(text)).limit_denominator(1001)
