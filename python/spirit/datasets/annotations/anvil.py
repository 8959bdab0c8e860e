"""Anvil's `.anvil` files. Each attribute of a track is a column, `track.attribute`."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from xml.etree.ElementTree import Element

from spirit.datasets.annotations.rows import LabelTable, Row, decimal, empty_column, joined
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.classes import tidy


def read(path: Path, root: Element, videos: Videos) -> LabelTable:
    media = sorted(root.iterfind("head/video"), key=lambda video: video.get("master") != "true")
    video = videos.of_file(path, *(element.get("src", "") for element in media))
    coder = tidy(root.findtext("head/info[@key='coder']", ""))
    tracks = root.findall("body/track")
    # A track that refers to another comes after it.
    spans: dict[tuple[str, str], tuple[Fraction, Fraction]] = {}
    rows = []
    for track in tracks:
        name, parent = track.attrib["name"], track.get("ref", "")
        for element in track.iterfind("el"):
            index, at = element.get("index", ""), element.attrib
            if "time" in at:
                span = (decimal(at["time"]), decimal(at["time"]))
            elif track.get("type") == "singleton":
                span = spans[parent, at["ref"]]
            elif track.get("type") == "span":
                span = (spans[parent, at["start"]][0], spans[parent, at["end"]][1])
            else:
                span = (decimal(at["start"]), decimal(at["end"]))
            spans[name, index] = span
            labels = {
                f"{name}.{attribute.attrib['name']}": tidy(attribute.text or "")
                for attribute in element.iterfind("attribute")
            }
            rows.append(Row(f"element {index} of track {name!r}", video, *span, labels, coder))
    empty = [empty_column(t.attrib["name"], video, coder) for t in tracks if t.find("el") is None]
    table = LabelTable(path, joined(rows) + empty, noun="track")
    if rows and all(row.start == row.end for row in rows):
        table.points = "starts"
    return table
