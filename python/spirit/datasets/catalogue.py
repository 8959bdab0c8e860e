"""videos.csv: what is known of each video, beside its labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from spirit.datasets.annotations.videos import Videos
from spirit.datasets.classes import name_key
from spirit.datasets.records import Dataset
from spirit.datasets.spreadsheet import Sheet

FACTS = {
    "case": ("caseid",),
    "centre": ("center", "hospital"),
    "room": (),
    "surgeon": (),
    "procedure": (),
    "date": (),
}


def read_facts(
    dataset: Dataset, sheets: Iterable[Sheet], videos: Videos
) -> dict[str, dict[str, str]]:
    """Return each video's facts, from any tables that have a video column."""
    facts: dict[str, dict[str, str]] = defaultdict(dict)
    spelling: dict[tuple[str, str], str] = {}
    for sheet in sheets:
        for row, cells in sheet.rows.items():
            with dataset.collecting():
                for fact in filter(cells.get, FACTS):
                    id = videos.in_cell(sheet, row, cells["video"])
                    # pandas writes case 17 as 17.0.
                    key = name_key(cells[fact]).removesuffix(".0")
                    value = spelling.setdefault((fact, key), cells[fact])
                    for video in (id, videos.whole(id)):
                        if facts[video].setdefault(fact, value) != value:
                            raise sheet.fault(row, f"gives {video} a second {fact}, {value}")
    return facts
