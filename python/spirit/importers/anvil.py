"""Anvil's `.anvil` files. Each attribute of a track is a column, `track.attribute`."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from xml.etree.ElementTree import Element

from spirit.data.classes import tidy
from spirit.importers.rows import LabelTable, Row, decimal, joined
from spirit.importers.videos import Videos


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
        own = []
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
            own.append(Row(f"element {index} of track {name!r}", video, *span, labels, coder))
        are_points = all(row.start == row.end for row in own)
        rows += [row._replace(end=None) for row in own] if are_points else own
    columns = [column for row in rows for column in row.labels]
    columns += [track.attrib["name"] for track in tracks if track.find("el") is None]
    return LabelTable(
        path, joined(rows), marks="starts", noun="track", columns=list(dict.fromkeys(columns))
    )
