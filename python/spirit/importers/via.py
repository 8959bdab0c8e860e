"""Projects of the VGG Image Annotator, version 3. Each attribute of its segments is a column."""

from __future__ import annotations

import json
from pathlib import Path

from spirit.data.classes import tidy
from spirit.importers.rows import LabelTable, Row, decimal
from spirit.importers.videos import Videos
from spirit.storage.files import read_nested


def is_project(head: bytes) -> bool:
    return b'"vid_list"' in head


def read(path: Path, videos: Videos) -> LabelTable:
    project = json.loads(read_nested(path))
    rows = []
    for id, region in project["metadata"].items():
        # Other regions are boxes in one frame, or say something of the whole file.
        if len(region["z"]) < 2:
            continue
        file = project["file"][str(project["view"][region["vid"]]["fid_list"][0])]
        labels = {}
        for key, value in region["av"].items():
            attribute = project["attribute"][key]
            options = attribute.get("options") or {}
            names = [options.get(v, v) for v in value.split(",")] if options else [value]
            labels[attribute["aname"]] = tidy(";".join(names))
        start, end = decimal(region["z"][0]), decimal(region["z"][-1])
        rows.append(Row(f"region {id}", videos.named(file["fname"]), start, end, labels))
    return LabelTable(path, rows, noun="attribute")
