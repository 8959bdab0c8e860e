"""How well out-of-body frames are hidden, on real operations and under colour casts.

    python benches/hiding.py DATA

DATA holds cholec80-timelapse, cholec80-timelapse-tracks and cholect50-sample.
"""

import csv
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from spirit.loader import open_frames
from spirit.study.hiding.frames import Hiding

CASTS = {
    "red": (1.3, 0.75, 0.75),
    "strong red": (1.5, 0.6, 0.55),
    "green": (0.8, 1.2, 0.8),
    "blue": (0.7, 1, 1.35),
    "dim and yellow": (0.6, 0.6, 0.35),
}


def hidden_in(pictures: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Hide a compressed recording of these pictures, each beyond the others' margins."""
    with tempfile.TemporaryDirectory() as folder:
        for k, picture in enumerate(pictures.clip(0, 255).astype(np.uint8)):
            Image.fromarray(picture).save(f"{folder}/{3 * k:06}.jpg", quality=70)
        return np.array([shown.is_hidden for shown in Hiding(open_frames(folder), 1, False)])


def events_of(data: Path, video: str, count: int) -> NDArray[np.str_]:
    events = np.full(count, "operation")
    with (data / "cholec80-timelapse-tracks/out-of-body.csv").open() as file:
        for row in csv.DictReader(file):
            if row["video"] == video:
                events[int(row["start"]) : int(row["end"])] = row["event"]
    return events


def report(name: str, hidden: NDArray[np.bool_], events: NDArray[np.str_]) -> None:
    counts = [
        f"{event} {hidden[events == event].sum()} of {(events == event).sum()}"
        for event in np.unique(events)
    ]
    print(f"{name}: hidden are {', '.join(counts)}", flush=True)


def with_fluorescence(pictures: NDArray[np.uint8]) -> NDArray[np.floating]:
    y, x = np.ogrid[-1 : 1 : pictures.shape[1] * 1j, -1 : 1 : pictures.shape[2] * 1j]
    glow = 0.7 * np.exp(-(x**2 / 0.15 + y**2 / 0.4))[..., None]
    return pictures * (1 - glow) + glow * (0, 255, 0)


def main(data: Path) -> None:
    by_cast = defaultdict(list)
    for number in range(1, 6):
        video = f"video{number:02}"
        frames = open_frames(data / f"cholec80-timelapse/{video}.mp4", 1, None)
        events, start = events_of(data, video, len(frames)), time.process_time()
        hidden = np.array([shown.is_hidden for shown in Hiding(frames, 1, False)])
        report(f"{video}, {time.process_time() - start:.0f} CPU s", hidden, events)

        sample = np.flatnonzero(events == "operation")[:: len(frames) // 40]
        room = np.flatnonzero(events == "room")
        pictures = np.concatenate(
            [frames.read([*sample, *room]), with_fluorescence(frames.read(sample[::4]))]
        )
        kinds = np.array([*events[sample], *events[room], *["fluorescence"] * len(sample[::4])])
        for cast, gains in CASTS.items():
            by_cast[cast].append((hidden_in(pictures * gains), kinds))
    for cast, videos in by_cast.items():
        report(cast, *map(np.concatenate, zip(*videos, strict=True)))
    for folder in sorted((data / "cholect50-sample/videos").iterdir()):
        hidden = np.array([shown.is_hidden for shown in Hiding(open_frames(folder), 1, False)])
        report(folder.name, hidden, np.full(len(hidden), "unlabelled"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
