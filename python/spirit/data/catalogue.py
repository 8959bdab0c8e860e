"""videos.csv: what is known of each video, beside its labels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from spirit.data.classes import name_key
from spirit.data.joined import joining_places
from spirit.data.records import Dataset
from spirit.data.spreadsheet import Sheet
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
        for row, cells in sheet.cells.items():
            with dataset.collecting():
                for fact, place in places.items():
                    # pandas writes case 17 as 17.0.
                    if MISSING.fullmatch(key := name_key(cells[place]).removesuffix(".0")):
                        continue
                    # Excel makes 1 of 01.
                    key = key.lstrip("0") if key.isdecimal() else key
                    value = spelling.setdefault((fact, key), cells[place])
                    if (
                        fact == "case"
                        and "centre" not in places
                        and sheet.path.parent != dataset.root
                    ):
                        value = f"{sheet.path.parent.name} {value}"
                    id = videos.in_cell(sheet, row, cells[sheet.places["video"]])
                    for video in {id, videos.whole(id)}:
                        if value in (known := facts[video].setdefault(fact, value)).split("; "):
                            continue
                        if fact in FACTS and known != value:
                            raise sheet.fault(row, f"gives {video} a second {fact}, {value}")
                        facts[video][fact] = known if known == value else f"{known}; {value}"
    return facts


def _further_columns(sheet: Sheet) -> dict[str, int]:
    used = {sheet.places.get(column) for column in ("video", *FACTS)}
    used |= set(joining_places(sheet).values())
    return {name.lower(): k for k, name in enumerate(sheet.header) if name and k not in used}


def with_distinct_cases(facts: Mapping[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Put the centre into the name of a case that several centres have, as each counts from 1."""
    centres = defaultdict(set)
    for known in facts.values():
        if "case" in known and "centre" in known:
            centres[name_key(known["case"])].add(name_key(known["centre"]))
    return {
        id: known | {"case": f"{known.get('centre', id)} {known['case']}"}
        if len(centres.get(name_key(known.get("case", "")), ())) > 1
        else known
        for id, known in facts.items()
    }
