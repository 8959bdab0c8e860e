"""CVAT's XML, for images or for video, of a job, a task or a project.

Labels are in the columns `tags` and `shapes`, and each attribute in `label.attribute`.
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from spirit.data.labels.classes import tidy
from spirit.data.labels.tracks import Maker
from spirit.errors import InputError, some
from spirit.importers.columns import SHAPES
from spirit.importers.label_file import NO_END, LabelFile
from spirit.importers.videos import IMAGE, Videos

_VIDEO_FRAME = re.compile(r"frame_(\d+)(\.\w+)?")


class _Task(NamedTuple):
    """One video. In a project, frame numbers run on through the tasks of a subset.

    Attributes:
        shown: Its first frame, and the one after its last, if the file has them.
    """

    video: str
    step: int
    offset: int
    shown: tuple[int, int] | None


def read(path: Path, root: Element, videos: Videos) -> LabelFile:
    tasks = _tasks(path, root, videos)
    file = LabelFile(path, noun="label")
    images = []
    for image in root.iterfind("image"):
        task, name = tasks[image.get("task_id", "")], image.get("name", "")
        video, frame, step = task.video, int(image.attrib["id"]) - task.offset, task.step
        is_extracted = not (videos.file(video) and _VIDEO_FRAME.fullmatch(name))
        if is_extracted and IMAGE.fullmatch(name):
            in_name, frame = videos.of_image(name)
            video, step = in_name or video, 1
            images.append((video, frame))
        for item in image:
            # A tag may be on every frame, on every n-th, or only where a phase starts.
            kind, end = ("tags", NO_END) if item.tag == "tag" else (SHAPES, frame + step)
            labels = _labels(item, item, kind)
            file.add(f"frame {frame}", video, frame, end, labels, maker=_maker(item))
    for track in root.iterfind("track"):
        task = tasks[track.get("task_id", "")]
        shapes = [shape for shape in track if "frame" in shape.attrib]
        frames = [int(shape.attrib["frame"]) - task.offset for shape in shapes]
        ends = frames[1:] + [frame + task.step for frame in frames[-1:]]
        for shape, frame, end in zip(shapes, frames, ends, strict=True):
            if shape.get("outside") != "1":
                labels = _labels(track, shape, SHAPES)
                file.add(f"frame {frame}", task.video, frame, end, labels, maker=_maker(track))
    file.default = next((kind for kind in ("tags", SHAPES) if kind in file.columns), None)
    if file.default != "tags":
        _require_no_tags(path, root, videos)
    if images:
        file.unit, file.marks = "images", "samples"
        # An image without a label was shown too.
        labelled, blank = set(file.videos), dict.fromkeys(file.columns, "")
        for video, frame in images:
            if video in labelled:
                file.add(f"frame {frame}", video, frame, frame + 1, blank)
    else:
        file.unit, file.first_frame = "frames", 0
        file.step = min(task.step for task in tasks.values())
        file.shown = {task.video: task.shown for task in tasks.values() if task.shown}
    return file


def _maker(labelled: Element) -> Maker:
    """A shape that a person has adjusted is `semi-auto`."""
    return "model" if labelled.get("source") == "auto" else "person"


def _require_no_tags(path: Path, root: Element, videos: Videos) -> None:
    """Refuse a file that has lost its tags, unless the user has said which labels count."""
    labels = root.iterfind("meta//labels/label")
    tags = [label.findtext("name", "") for label in labels if label.findtext("type") == "tag"]
    if tags and root.find("image") is None and not videos.answers.columns:
        raise InputError(
            f'{path}: has none of its tags ({some(tags)}), since "CVAT for video" leaves them out. '
            'Export it as "CVAT for images" or, to read its shapes alone, give '
            "--set data.columns.event=shapes"
        )


def _labels(labelled: Element, item: Element, kind: str) -> dict[str, str]:
    label = tidy(labelled.attrib["label"])
    attributes = {
        f"{label}.{attribute.attrib['name']}": tidy(attribute.text or "")
        for attribute in item.iterfind("attribute")
        if attribute.text != "__undefined__"
    }
    return {kind: label, **attributes}


def _tasks(path: Path, root: Element, videos: Videos) -> dict[str, _Task]:
    """Return a project's tasks by their ids, or else the only one under ""."""
    tasks = {}
    used: Counter[str] = Counter()
    for task in root.iterfind("meta/project/tasks/task"):
        subset, step = task.findtext("subset", ""), _step(task)
        video = videos.named(task.findtext("source", ""), task.findtext("name", ""))
        tasks[task.findtext("id", "")] = _Task(video, step, used[subset], _shown(task))
        used[subset] += int(task.findtext("start_frame") or 0)
        used[subset] += step * int(task.findtext("size") or 0)
    if tasks:
        return tasks
    sources = [source.text or "" for source in root.iterfind("meta//source")]
    name = root.findtext("meta/task/name", "")
    # A task's name is free text, so it counts only if it is a recording's.
    if name.strip() and videos.path(videos.named(name)):
        sources.append(name)
    return {"": _Task(videos.of_file(path, *sources), _step(root), 0, _shown(root))}


def _step(task: Element) -> int:
    match = re.search(r"step *= *([1-9]\d{0,8})", task.findtext(".//frame_filter", ""))
    return int(match[1]) if match else 1


def _shown(task: Element) -> tuple[int, int] | None:
    first, last = task.findtext(".//start_frame"), task.findtext(".//stop_frame")
    if not (first and last):
        return None
    start, step = int(first), _step(task)
    return start, start + (int(last) - start) // step * step + step
