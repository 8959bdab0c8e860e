"""videos.csv: what is known of each video, beside its labels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import Sheet
from spirit.data.records import Dataset
from spirit.data.sources.joined import joining_places
from spirit.errors import InputError
from spirit.importers.videos import Videos

FACTS = {
    "case": ("caseid", "caseno", "casenumber", "patient", "patientid", "patientno"),
    "centre": ("center", "hospital"),
    "room": (),
    "surgeon": (),
    "procedure": (),
    "date": (),
}
# What people, spreadsheets and pandas write for a value that is not known.
MISSING = re.compile(r"[\W_]*|n\.?/?a\.?|n/d|k\.a\.|nan|nat|none|null|unknown|missing|tbd|#.+[!?a]")


def read_facts(
    dataset: Dataset, sheets: Iterable[Sheet], videos: Videos, label_sheets: Iterable[Sheet] = ()
) -> dict[str, dict[str, str]]:
    """Return each video's facts: any column of a table of videos, or `FACTS` in one of labels."""
    facts: dict[str, dict[str, str]] = defaultdict(dict)
    spelling: dict[tuple[str, str], str] = {}
    tables = [(sheet, _further_columns(sheet)) for sheet in sheets]
    for sheet, further in [*tables, *((sheet, {}) for sheet in label_sheets)]:
        places = {fact: sheet.places[fact] for fact in FACTS if fact in sheet.places} | further
        case_header = sheet.header[places["case"]] if "case" in places else ""
        dataset.fact_tables[sheet.path] = case_header
        # Where each centre has a folder, each may number its cases from 1.
        is_in_a_centre = "centre" not in places and sheet.path.parent != dataset.root
        for row, cells in sheet.cells.items():
            # A video is part of the study even if nothing is known of it.
            with suppress(InputError):
                facts.setdefault(videos.in_cell(sheet, row, cells[sheet.places["video"]]), {})
            with dataset.collecting():
                for fact, place in places.items():
                    key = value_key(cells[place])
                    if key is None:
                        continue
                    value = spelling.setdefault((fact, key), cells[place])
                    if fact == "case" and is_in_a_centre:
                        value = f"{sheet.path.parent.name} {value}"
                    id = videos.in_cell(sheet, row, cells[sheet.places["video"]])
                    for video in {id, videos.whole(id)}:
                        known = facts[video].setdefault(fact, value)
                        if value == known or value in known.split("; "):
                            continue
                        fault = sheet.fault(row, f"gives {video} a second {fact}, {value}")
                        if fact in FACTS:
                            raise fault
                        dataset.contradictions.setdefault(fact, f"{fault}. Keep one of them")
                        facts[video][fact] = f"{known}; {value}"
    dataset.listed |= {id: known for id, known in facts.items() if videos.whole(id) == id}
    return facts


def value_key(cell: str) -> str | None:
    """Return what two spellings of one value have in common, or None for a missing value."""
    # pandas writes case 17 as 17.0, and Excel makes 1 of 01.
    key = name_key(cell).removesuffix(".0")
    if MISSING.fullmatch(key):
        return None
    return key.lstrip("0") if key.isdecimal() else key


def _further_columns(sheet: Sheet) -> dict[str, int]:
    used = {sheet.places.get(column) for column in ("video", *FACTS)}
    used |= set(joining_places(sheet).values())
    return {name.lower(): k for k, name in enumerate(sheet.header) if name and k not in used}
