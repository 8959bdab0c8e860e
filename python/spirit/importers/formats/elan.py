"""ELAN's `.eaf` files. Each tier is a column."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from spirit.data.labels.classes import tidy
from spirit.data.labels.tracks import Maker
from spirit.importers.label_file import LabelFile, decimal
from spirit.importers.spreadsheets.makers import is_model
from spirit.importers.videos import Videos

MAX_TIER_DEPTH = 32


def read(path: Path, root: Element, videos: Videos) -> LabelFile:
    header = root.find("HEADER")
    if header is None or header.get("TIME_UNITS", "milliseconds") != "milliseconds":
        raise ValueError("its header does not count time in milliseconds")
    # Annotations are on the master's timeline, and each file says where in it that starts.
    origins = {}
    for media in header.iterfind("MEDIA_DESCRIPTOR"):
        if not media.get("MIME_TYPE", "").startswith("audio"):
            url = media.get("MEDIA_URL") or media.attrib["RELATIVE_MEDIA_URL"]
            origins[videos.named(url, unquote(url))] = decimal(media.get("TIME_ORIGIN", 0))
    video = videos.of_file(path, *origins)
    origin = origins.get(video, next(iter(origins.values()), 0))
    slots = {
        slot.attrib["TIME_SLOT_ID"]: (decimal(slot.attrib["TIME_VALUE"]) + origin) / 1000
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    annotations = {a.attrib["ANNOTATION_ID"]: a for a in root.iterfind("TIER/ANNOTATION/*")}
    # Annotations that follow one another share their parent's time in no stated way.
    subdivided = {a.get("PREVIOUS_ANNOTATION") for a in annotations.values()}
    subdivided |= {id for id, a in annotations.items() if a.get("PREVIOUS_ANNOTATION")}
    author = tidy(root.get("AUTHOR", ""))
    file = LabelFile(path, noun="tier")
    for tier in root.iterfind("TIER"):
        name = tier.attrib["TIER_ID"]
        file.columns.setdefault(name)
        maker: Maker = "model" if is_model(tier.get("ANNOTATOR") or author) else "person"
        for annotation in tier.iterfind("ANNOTATION/*"):
            labels = {name: tidy(annotation.findtext("ANNOTATION_VALUE", ""))}
            place = f"annotation {annotation.attrib['ANNOTATION_ID']} of tier {name!r}"
            timed = annotation
            for _ in range(MAX_TIER_DEPTH):
                if timed.tag == "REF_ANNOTATION" and timed.get("ANNOTATION_ID") not in subdivided:
                    timed = annotations[timed.attrib["ANNOTATION_REF"]]
            start = slots.get(timed.get("TIME_SLOT_REF1", ""))
            end = slots.get(timed.get("TIME_SLOT_REF2", ""))
            file.add(place, video, start or 0, end or 0, labels, author, maker)
            if start is None or end is None:
                file.faults[place] = "has no time of its own; align it in ELAN"
    return file
