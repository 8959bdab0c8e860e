"""BORIS: its aggregated events and its tabular events, of version 7 and later."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction

from spirit.datasets.annotations.rows import LabelTable, Row, decimal
from spirit.datasets.annotations.times import Times
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.records import Dataset
from spirit.datasets.spreadsheet import Sheet, find_columns, header_key
from spirit.errors import InputError, some

COLUMNS = {
    "observation": ("observationid",),
    "media": ("mediafilename", "mediafilepath", "mediafile"),
    "source": (),
    "subject": (),
    "behavior": (),
    "category": ("behavioralcategory",),
    "type": ("behaviortype", "status"),
    "start": (),
    "end": ("stop",),
    "time": (),
    "offset": ("timeoffset",),
}
_BEHAVIOR = "Behavior"


def is_export(sheet: Sheet) -> bool:
    keys = set(map(header_key, sheet.header))
    return "behavior" in keys and bool(keys & {"behaviortype", "status"})


def read(dataset: Dataset, sheet: Sheet, videos: Videos) -> LabelTable:
    """A behaviour is in the column `Behavior`, and also in one named after its category."""
    sheet = replace(sheet, places=find_columns(sheet.path, sheet.header, COLUMNS))
    times, video_of = Times(sheet, videos), _videos(sheet, videos)
    modifiers = {name: k for k, name in enumerate(sheet.header) if name.startswith("Modifier")}
    states, points = [], []
    running: dict[tuple[str, ...], Row] = {}
    for number, cells in sheet.rows.items():
        observation, kind = cells.get("observation", ""), cells["type"].upper()
        video = video_of[observation]
        labels = {name: sheet.cells[number][k] for name, k in modifiers.items()}
        labels = {name: label for name, label in labels.items() if label != "None"}
        key = (observation, cells.get("subject", ""), cells["behavior"], *labels.values())
        labels |= dict.fromkeys({_BEHAVIOR, cells.get("category") or _BEHAVIOR}, cells["behavior"])
        with dataset.collecting(video):
            offset = _offset(sheet, cells)
            start = times.seconds(number, "start" if "start" in cells else "time", video) - offset
            row = Row(sheet.where(number), video, start, None, labels, observation)
            if kind == "POINT":
                points.append(row)
            elif "end" in cells:
                states.append(row._replace(end=times.seconds(number, "end", video) - offset))
            elif kind == "START" and key not in running:
                running[key] = row
            elif kind == "STOP" and key in running:
                states.append(running.pop(key)._replace(end=start))
            else:
                raise sheet.fault(number, f"has an unpaired {kind}; mend it in BORIS")
    states += [
        row._replace(end=row.start, fault="starts and never stops") for row in running.values()
    ]
    table = LabelTable(sheet.path, states or points, default=_BEHAVIOR, sheet=sheet.name)
    if not states:
        table.points = "starts"
    elif points:
        names = dict.fromkeys(row.labels[_BEHAVIOR] for row in points)
        dataset.warn(f"{sheet.path}: point events last no time, and are left out: {some(names)}")
    return table


def _offset(sheet: Sheet, cells: dict[str, str]) -> Fraction:
    """BORIS adds an observation's offset to each time. Version 7 states it above the header."""
    above = (row[1] for row in sheet.above if len(row) > 1 and header_key(row[0]) == "timeoffset")
    text = cells.get("offset") or next(above, "") or "0"
    try:
        return decimal(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{sheet.path}: has the time offset {text!r:.40}; write seconds") from None


def _videos(sheet: Sheet, videos: Videos) -> dict[str, str]:
    """Return each observation's video. Its times run on through all of its files."""
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for cells in sheet.rows.values():
        first_player = cells.get("source", "").split("|")[0]
        written = first_player if "#" in first_player else cells.get("media", "")
        names = re.sub(r"(?i)^player #\d+: ?", "", written).split(";")
        known = (name.strip() for name in names if name.strip() not in ("", "NA", "Not found"))
        files[cells.get("observation", "")].update(dict.fromkeys(known))
    found = {}
    for observation, media in files.items():
        if len(media) > 1 and not videos.path(observation):
            raise InputError(
                f"{sheet.path}: the observation {observation!r} runs through {some(media)}; make "
                "them one recording, named as the observation is"
            )
        found[observation] = videos.of_file(
            sheet.path, *(media if len(media) == 1 else ()), observation
        )
    return found
