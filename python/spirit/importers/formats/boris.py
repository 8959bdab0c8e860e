"""BORIS: its aggregated events and its tabular events, of version 7 and later."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from spirit.data.labels.tables import Sheet, header_key
from spirit.data.records import Dataset
from spirit.errors import InputError, some
from spirit.importers.label_file import NO_END, LabelFile, decimal
from spirit.importers.spreadsheets.times import Times
from spirit.importers.videos import Videos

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
    "length": ("totallength", "mediaduration", "mediatotalduration"),
}
# A study's own variables stand between an observation's columns and these, under any name.
_OF_EVENTS = ("subject", "behavior", "category", "type", "start", "end", "time")
# The offset may be the Unix time of the recording.
_MAX_OFFSET = 1e11
_BEHAVIOR = "Behavior"


def is_export(sheet: Sheet) -> bool:
    keys = set(map(header_key, sheet.header))
    return "behavior" in keys and bool(keys & {"behaviortype", "status"})


def read(dataset: Dataset, sheet: Sheet, videos: Videos) -> LabelFile:
    """A behaviour is in the column `Behavior`, and also in one named after its category."""
    sheet = replace(sheet, places=_places(sheet))
    times, video_of = Times(sheet, videos), _videos(sheet, videos)
    modifiers = {name: k for k, name in enumerate(sheet.header) if name.startswith("Modifier")}
    states, points = (
        LabelFile(sheet.path, sheet.name, marks="starts", noun="category", default=_BEHAVIOR)
        for _ in range(2)
    )
    # The behaviours that have started, each with its row and its time.
    running: dict[tuple[str, ...], tuple[int, Fraction, dict[str, str]]] = {}
    for row, cells in sheet.rows.items():
        observation, kind = cells.get("observation", ""), cells["type"].upper()
        video, place = video_of[observation], sheet.where(row)
        labels = {name: sheet.cells[row][k] for name, k in modifiers.items()}
        labels = {name: label for name, label in labels.items() if label != "None"}
        key = (observation, cells.get("subject", ""), cells["behavior"], *labels.values())
        category = cells.get("category", "").replace("Not defined", "") or _BEHAVIOR
        labels |= dict.fromkeys([_BEHAVIOR, category], cells["behavior"])
        with dataset.collecting(video):
            offset = _offset(sheet, cells)
            time = times.seconds(row, "start" if "start" in cells else "time", video, offset)
            if kind == "POINT":
                points.add(place, video, time, NO_END, labels, observation)
            elif "end" in cells:
                end = times.seconds(row, "end", video, offset)
                states.add(place, video, time, end, labels, observation)
            elif kind == "START" and key not in running:
                running[key] = row, time, labels
            elif kind == "STOP" and key in running:
                first_row, start, labels = running.pop(key)
                states.add(sheet.where(first_row), video, start, time, labels, observation)
            else:
                raise sheet.fault(row, f"has an unpaired {kind}; correct it in BORIS")
    for (observation, *_), (row, start, labels) in running.items():
        states.add(sheet.where(row), video_of[observation], start, start, labels, observation)
        states.faults[sheet.where(row)] = "starts and never stops; correct it in BORIS"
    _require_within_media(sheet, states)
    _require_within_media(sheet, points)
    if states.tiers and points.tiers:
        names = dict.fromkeys(point.name for point in points.intervals(_BEHAVIOR))
        dataset.warn(f"{sheet.path}: point events last no time, and are left out: {some(names)}")
    return states if states.tiers else points


def _places(sheet: Sheet) -> dict[str, int]:
    keys, places = [header_key(cell) for cell in sheet.header], {}
    for column, others in COLUMNS.items():
        names = others if column in ("observation", "offset", "length") else (*others, column)
        if name := next((name for name in names if name in keys), None):
            found = [k for k, key in enumerate(keys) if key == name]
            places[column] = found[-1] if column in _OF_EVENTS else found[0]
    # In tabular events, which have the type `Status`, only a variable can be a start or an end.
    if "start" not in places or "end" not in places or "status" in keys:
        places = {column: k for column, k in places.items() if column not in ("start", "end")}
    if not places.keys() & {"start", "time"}:
        raise InputError(f"{sheet.path}: has no times; export BORIS's aggregated events")
    return places


def _lengths(sheet: Sheet) -> dict[str, float]:
    """Return how long each observation's files last together, where the export says so."""
    lengths = {}
    for cells in sheet.rows.values():
        first_player = cells.get("length", "").split("|")[0]
        with suppress(ValueError):
            parts = first_player.replace(",", ".").split(";")
            lengths[cells.get("observation", "")] = sum(map(float, parts))
    return {observation: seconds for observation, seconds in lengths.items() if seconds > 0}


def _require_within_media(sheet: Sheet, file: LabelFile) -> None:
    """Some versions add an offset to every time, and do not export it."""
    lengths = _lengths(sheet)
    for (_, observation), tiers in file.tiers.items():
        for interval in tiers[_BEHAVIOR]:
            last = interval.start if interval.end == NO_END else interval.end
            if last > lengths.get(observation, math.inf) + 1:
                raise InputError(
                    f"{sheet.path}: {interval.place} lies past the observation's "
                    f"{lengths[observation]:g} s. If it has a time offset, add a column `Time "
                    "offset`, or export it from BORIS 8 or later"
                )


def _offset(sheet: Sheet, cells: dict[str, str]) -> Fraction:
    """BORIS adds an observation's offset to each time. Version 7 states it above the header."""
    above = (row[1] for row in sheet.above if len(row) > 1 and header_key(row[0]) == "timeoffset")
    text = cells.get("offset") or next(above, "") or "0"
    try:
        return decimal(text.replace(",", "."), _MAX_OFFSET)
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
    found, lengths = {}, _lengths(sheet)
    for observation, media in files.items():
        wholes = {videos.whole(videos.named(name)) for name in media}
        video = videos.of_file(sheet.path, *(wholes if len(wholes) == 1 else ()), observation)
        # An export may name only the files in which something happened.
        is_part = lengths.get(observation, 0) > (videos.rough_seconds(video) or math.inf) + 1
        if is_part and videos.path(observation):
            video = videos.named(observation)
            is_part = lengths[observation] > (videos.rough_seconds(video) or math.inf) + 1
        if is_part or (len(wholes) > 1 and not videos.path(observation)):
            more = f" and more, {lengths[observation]:g} s in all" if is_part else ""
            raise InputError(
                f"{sheet.path}: the observation {observation!r} runs through {some(media)}{more}. "
                f"Make its files one recording, in a videos.csv with the header video,files and "
                f"the row {observation},FIRST.mp4;SECOND.mp4"
            )
        found[observation] = video
    return found
