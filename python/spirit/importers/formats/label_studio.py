"""Label Studio's JSON and JSON-MIN exports. Each control of the labelling config is a column."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from spirit.data.labels.classes import name_key, tidy
from spirit.data.labels.tables import header_key
from spirit.data.records import Dataset
from spirit.data.sources.layout import VIDEO_SUFFIXES
from spirit.errors import InputError, some
from spirit.importers.answers import setting
from spirit.importers.label_file import LabelFile, Time, decimal
from spirit.importers.videos import Videos
from spirit.storage.files import read_nested

USUAL_RATES = {25.0: "as in its template", 24.0: "if it is unset"}
# A control's name, and the value of one of its regions.
Region = tuple[str, dict[str, Any]]


class Annotation(NamedTuple):
    """One annotator's work on one task."""

    task: dict[str, Any]
    video: str
    annotator: str
    regions: list[Region]

    @property
    def last(self) -> int:
        """The last frame that has a label, from 1; or 0 if its labels count seconds."""
        ranges = (frames for _, value in self.regions for frames in value.get("ranges", ()))
        return max((int(frames["end"]) for frames in ranges), default=0)


def is_export(head: bytes) -> bool:
    """Tell by the start of a JSON file. COCO's and ActivityNet's files have annotations too."""
    has_annotations = b'"annotations"' in head or b'"completions"' in head
    has_tasks = has_annotations and (b'"result"' in head or b'"data"' in head)
    is_json_min = b'"annotation_id"' in head or b'"timelinelabels"' in head
    is_coco = b'"categories"' in head or b'"images"' in head
    return (has_tasks or is_json_min) and not is_coco


def read(dataset: Dataset, path: Path, videos: Videos) -> LabelFile:
    content = json.loads(read_nested(path))
    tasks = content if isinstance(content, list) else [content]
    annotations = [
        Annotation(task, _video(path, task.get("data", task), videos), annotator, regions)
        for task in tasks
        for annotator, regions in _annotations(task)
    ]
    own_rates = _own_rates(annotations, videos)
    file = LabelFile(path, noun="control")
    with_labels = {control for a in annotations for control, value in a.regions if _names(value)}
    unread = set()
    for annotation in annotations:
        task, video, annotator, regions = annotation
        with dataset.collecting(video):
            rate = _rate(dataset, path, annotation, videos, own_rates) if annotation.last else None
            for k, (control, value) in enumerate(regions, 1):
                place = f"region {k} of task {task.get('id')}"
                times = list(_times(value, rate, videos, video))
                if not times or control not in with_labels:
                    unread.add(control)
                    continue
                if not _names(value):
                    file.faults[place] = "has no label; label it or delete it in Label Studio"
                for start, end in times:
                    for name in _names(value) or [""]:
                        file.add(place, video, start, end, {control: tidy(name)}, annotator)
    if unread:
        controls = some(sorted(unread))
        dataset.warn(f"{path}: these controls label no stretch of time, and are unread: {controls}")
    return file


def _names(value: dict[str, Any]) -> list[str]:
    return value.get("timelinelabels") or value.get("labels") or []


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


def _video(path: Path, data: dict[str, Any], videos: Videos) -> str:
    """Find the video in a task's data. An upload gains a random prefix, and loses characters."""
    urls = [value for value in data.values() if isinstance(value, str)]
    files = [part for url in urls for part in re.split(r"[?&=/]", unquote(url))]
    if not (files := [file for file in files if Path(file).suffix.lower() in VIDEO_SUFFIXES]):
        raise ValueError("it names no video")
    bare = re.sub(r"^[0-9a-f]{8}-", "", files[0])
    if videos.path(id := videos.named(files[0], bare)):
        return id
    uploaded = _as_uploaded(Path(bare).stem)
    found = [id for id in videos.ids if _as_uploaded(id) == uploaded]
    if len(found) > 1:
        raise InputError(f"{path}: its {bare} could be {some(found)}; rename one of them")
    return videos.named(*found, bare)


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name_key(name).replace(" ", "_"))


def _own_rates(annotations: Sequence[Annotation], videos: Videos) -> set[Fraction | None]:
    """Return the rates of the videos whose labels end at their last frame.

    One labelling config serves all tasks, so its `frameRate` is then known to be such a video's.
    """
    if videos.answers.fps:
        return set()
    counted = [(a, file) for a in annotations if a.last and (file := videos.file(a.video))]
    return {
        videos.rate(annotation.video)
        for annotation, file in counted
        if abs(annotation.last - (len(videos.frame_times(file)) - 1)) <= 2
    }


def _rate(
    dataset: Dataset,
    path: Path,
    annotation: Annotation,
    videos: Videos,
    own_rates: set[Fraction | None],
) -> Fraction | None:
    """Return the rate at which frames were counted, or None for the video's own frames.

    It is `frameRate` in the labelling config, which an export does not hold.
    """
    data = annotation.task.get("data", annotation.task)
    video, last = annotation.video, annotation.last
    stated = (value for key, value in data.items() if header_key(key) in ("fps", "framerate"))
    if rate := videos.stated_fps() or Fraction(str(float(next(stated, 0) or 0))):
        # Label Studio takes a value below 1 as the length of a frame, such as 0.04 for 25 fps.
        return rate if rate >= 1 else 1 / rate
    rates, length = dict(USUAL_RATES), "has no video file here"
    if file := videos.file(video):
        own, seconds = videos.rate(video) or Fraction(1), videos.frame_times(file)[-1]
        if own in own_rates and last <= len(videos.frame_times(file)) + 1:
            dataset.settled["format_options.fps"].add(round(float(own), 5))
            return None
        rates, length = {float(own): "the video's own"} | rates, f"lasts {seconds:.1f} s"
    answers = (
        f"{setting('fps', f'{rate:.5g}')} ({why}; they then end at {last / rate:.1f} s)"
        for rate, why in rates.items()
    )
    raise InputError(
        f"{path}: does not say at which rate its frames were counted. {video} {length}, and its "
        f"labels end at frame {last}. Give the frameRate of the labelling config: "
        + ", or ".join(answers)
    )


def _times(
    value: dict[str, Any], rate: Fraction | None, videos: Videos, video: str
) -> Iterator[tuple[Time, Time]]:
    """Yield a region's seconds. Ranges count frames from 1, and include their end."""
    if "start" in value and "end" in value:
        yield decimal(value["start"]), decimal(value["end"])
    for frames in value.get("ranges", ()):
        start, end = max(int(frames["start"]) - 1, 0), int(frames["end"])
        if rate:
            yield start / rate, end / rate
        elif file := videos.file(video):
            first, stop = videos.frame_times(file).take([start, end], mode="clip").tolist()
            yield first, stop
