"""Projects of the VGG Image Annotator, version 3. Each attribute of its segments is a column."""

from __future__ import annotations

import json
from pathlib import Path

from spirit.data.labels.classes import tidy
from spirit.data.records import Dataset
from spirit.importers.label_file import LabelFile, decimal
from spirit.importers.videos import Videos
from spirit.storage.files import read_nested


def is_project(head: bytes) -> bool:
    return b'"vid_list"' in head


def read(dataset: Dataset, path: Path, videos: Videos) -> LabelFile:
    project = json.loads(read_nested(path))
    file = LabelFile(path, noun="attribute")
    untimed = 0
    for id, region in project["metadata"].items():
        # Other regions are boxes in one frame, or say something of the whole file.
        if len(region["z"]) < 2:
            untimed += 1
            continue
        media = project["file"][str(project["view"][region["vid"]]["fid_list"][0])]
        labels = {}
        for key, value in region["av"].items():
            attribute = project["attribute"][key]
            options = attribute.get("options") or {}
            names = [options.get(v, v) for v in value.split(",")] if options else [value]
            labels[attribute["aname"]] = tidy(";".join(names))
        start, end = decimal(region["z"][0]), decimal(region["z"][-1])
        file.add(f"region {id}", videos.named(media["fname"]), start, end, labels)
    if untimed:
        dataset.warn(f"{path}: only temporal segments are read, so {untimed} regions are left out")
    return file
