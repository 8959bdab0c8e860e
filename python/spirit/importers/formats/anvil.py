"""Anvil's `.anvil` files. Each attribute of a track is a column, `track.attribute`."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from xml.etree.ElementTree import Element

from spirit.data.labels.classes import tidy
from spirit.importers.label_file import NO_END, LabelFile, decimal
from spirit.importers.videos import Videos


def read(path: Path, root: Element, videos: Videos) -> LabelFile:
    media = sorted(root.iterfind("head/video"), key=lambda video: video.get("master") != "true")
    video = videos.of_file(path, *(element.get("src", "") for element in media))
    coder = tidy(root.findtext("head/info[@key='coder']", ""))
    tracks = root.findall("body/track")
    # A track that refers to another comes after it.
    times: dict[tuple[str, str], tuple[Fraction, Fraction]] = {}
    file = LabelFile(path, marks="starts", noun="track")
    for track in tracks:
        name, parent = track.attrib["name"], track.get("ref", "")
        own = []
        for element in track.iterfind("el"):
            index, at = element.get("index", ""), element.attrib
            if "time" in at:
                time = (decimal(at["time"]), decimal(at["time"]))
            elif track.get("type") == "singleton":
                time = times[parent, at["ref"]]
            elif track.get("type") == "span":
                time = (times[parent, at["start"]][0], times[parent, at["end"]][1])
            else:
                time = (decimal(at["start"]), decimal(at["end"]))
            times[name, index] = time
            labels = {
                f"{name}.{attribute.attrib['name']}": tidy(attribute.text or "")
                for attribute in element.iterfind("attribute")
            }
            own.append((f"element {index} of track {name!r}", time, labels))
        are_points = all(start == end for _, (start, end), _ in own)
        for place, (start, end), labels in own:
            file.add(place, video, start, NO_END if are_points else end, labels, coder)
        if not own:
            file.columns.setdefault(name)
    return file
