"""Label Studio's JSON and JSON-MIN exports. Each control of the labelling config is a column."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from spirit.datasets.annotations.rows import LabelTable, Row, Time, decimal, joined
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.classes import tidy
from spirit.datasets.layout import VIDEO_SUFFIXES
from spirit.datasets.records import Dataset
from spirit.errors import InputError, some
from spirit.files import read_nested

DEFAULT_RATE = 24
# A control's name, and the value of one of its regions.
Region = tuple[str, dict[str, Any]]


def is_export(head: bytes) -> bool:
    """Tell by the start of a JSON file. COCO's files have annotations too."""
    marks = (b'"annotations"', b'"completions"', b'"annotation_id"', b'"timelinelabels"')
    is_coco = b'"categories"' in head or b'"images"' in head
    return any(mark in head for mark in marks) and not is_coco


def read(dataset: Dataset, path: Path, videos: Videos) -> LabelTable:
    content = json.loads(read_nested(path))
    rows = []
    unread = set()
    for task in content if isinstance(content, list) else [content]:
        data = task.get("data", task)
        video = _video(data, videos)
        with dataset.collecting(video):
            for annotator, regions in _annotations(task):
                ranges = [r for _, value in regions for r in value.get("ranges", ())]
                last = max((int(frames["end"]) for frames in ranges), default=0)
                rate = _rate(dataset, path, data, videos, video, last) if ranges else None
                for k, (control, value) in enumerate(regions, 1):
                    place = f"region {k} of task {task.get('id')}"
                    spans = list(_spans(value, rate, videos, video))
                    names = value.get("timelinelabels") or value.get("labels") or []
                    if not spans:
                        unread.add(control)
                    for start, end in spans:
                        for name in names:
                            labels = {control: tidy(name)}
                            rows.append(Row(place, video, start, end, labels, annotator))
    if unread:
        dataset.warn(
            f"{path}: these controls mark no time, and are not read: {some(sorted(unread))}"
        )
    return LabelTable(path, joined(rows), noun="control")


def _annotations(task: dict[str, Any]) -> Iterator[tuple[str, list[Region]]]:
    """Yield each annotator's regions. A model's predictions and drafts are no labels."""
    if "data" not in task:
        lists = ((key, values) for key, values in task.items() if isinstance(values, list))
        regions = [(key, v) for key, values in lists for v in values if isinstance(v, dict)]
        yield str(task.get("annotator", "")), regions
        return
    seen = set()
    for annotation in task.get("annotations") or task.get("completions") or ():
        if not annotation.get("was_cancelled"):
            who = annotation.get("completed_by") or ""
            who = str((who.get("email") or who["id"]) if isinstance(who, dict) else who)
            name = f"{who} (annotation {annotation.get('id')})" if who in seen else who
            seen.add(who)
            results = (result for result in annotation["result"] if "value" in result)
            yield name.strip(), [(result["from_name"], result["value"]) for result in results]


def _video(data: dict[str, Any], videos: Videos) -> str:
    """Find the video in a task's data. An upload gains a random prefix, and loses its spaces."""
    urls = [value for value in data.values() if isinstance(value, str)]
    files = [part for url in urls for part in re.split(r"[?&=/]", unquote(url))]
    files = [file for file in files if Path(file).suffix.lower() in VIDEO_SUFFIXES]
    names: list[str] = []
    for file in files[:1]:
        bare = re.sub(r"^[0-9a-f]{8}-", "", file)
        names = [file] if videos.path(videos.named(file)) else [bare, bare.replace("_", " ")]
    return videos.named(*names)


def _rate(
    dataset: Dataset, path: Path, data: dict[str, Any], videos: Videos, video: str, last: int
) -> Fraction | None:
    """Return the rate at which frames were counted, or None for the video's own frames.

    It is `frameRate` in the labelling config, which an export does not hold.
    """
    stated = (data[key] for key in ("fps", "framerate", "frameRate", "frame_rate") if key in data)
    if rate := videos.stated_fps() or decimal(next(stated, 0)):
        return rate
    cure = "set data.format_options.fps to the labelling config's frameRate, which is 24 if unset"
    if not (file := videos.file(video)):
        raise InputError(f"{path}: counts frames, and {video} has no video file; {cure}")
    timeline = videos.timeline(file)
    seconds = len(timeline.shown)
    video_rate = timeline.count / seconds
    if abs(last - timeline.count) <= 2 or videos.rate(video) == DEFAULT_RATE:
        return None
    if last > timeline.count or seconds - 1 < last / DEFAULT_RATE <= seconds:
        raise InputError(
            f"{path}: {video} has labels up to frame {last}, and {timeline.count} frames at about "
            f"{video_rate:.0f} fps, so they seem to be counted at another rate; {cure}"
        )
    dataset.warn(f"{path}: frames are taken as {video}'s own. If they are not, {cure}")
    return None


def _spans(
    value: dict[str, Any], rate: Fraction | None, videos: Videos, video: str
) -> Iterator[tuple[Time, Time]]:
    """Yield a region's seconds. Ranges count frames from 1, and include their end."""
    if "start" in value and "end" in value:
        yield decimal(value["start"]), decimal(value["end"])
    for frames in value.get("ranges", ()):
        start, end = int(frames["start"]) - 1, int(frames["end"])
        if rate:
            yield start / rate, end / rate
        elif file := videos.file(video):
            yield videos.timeline(file).second(start), videos.timeline(file).second(end)
