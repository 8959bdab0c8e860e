"""What is known of each video of a study, from every table of videos that belongs to it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import header_key, headers_of, with_columns
from spirit.data.readers import with_distinct_cases
from spirit.data.records import Dataset
from spirit.data.sources.joined import table_of_videos
from spirit.errors import InputError, some, suggestion
from spirit.importers.answers import Answers
from spirit.importers.facts import FACTS, read_facts
from spirit.importers.spreadsheets.headers import PLACING
from spirit.importers.spreadsheets.workbook import read_sheets
from spirit.importers.videos import Videos
from spirit.study.sources import Study


@dataclass(frozen=True)
class Facts:
    """The facts of every video that is labelled, predicted or listed.

    Attributes:
        by_video: Each video's facts, by their names in lower case.
        tables: The files that they come from, each with its header for the case.
    """

    by_video: dict[str, dict[str, str]]
    tables: dict[Path, str]

    @property
    def may_name_cases(self) -> bool:
        """Under a header such as `patient`, a case is a person's name or record number."""
        return all(header_key(header) in ("", "case") for header in self.tables.values())

    def column(self, typed: str, option: str) -> str:
        """Return the fact that the user means by a column's name."""
        known = dict.fromkeys(fact for facts in self.by_video.values() for fact in facts)
        for fact in known:
            if header_key(typed) in (header_key(fact), *FACTS.get(fact, ())):
                return fact
        headers = [*filter(None, self.tables.values()), *(own for own in known if own != "case")]
        headers = list(dict.fromkeys(headers))
        ending = suggestion(typed, headers) or "."
        others = f" The tables have {some(headers, 12)}{ending}" if headers else ""
        raise InputError(
            f"{option} {typed}: no video's {typed} is known.{others} List them in a table with the "
            f"columns video and {typed}, and name it with --videos"
        )


def gather_facts(study: Study, named: Path | None) -> Facts:
    """Read videos.csv beside the predicted recordings and in each source, and then `named`.

    Where two tables differ, the later one counts.
    """
    recordings = (Path(path) for origin in study.origins.values() for path in origin.paths)
    datasets = []
    for folder in dict.fromkeys(path.parent for path in recordings):
        if table := table_of_videos(folder):
            datasets.append(_read_table(table))
    for part in study.parts:
        table = table_of_videos(part.root)
        if table and table not in part.fact_tables:
            datasets.append(_read_table(table))
        datasets.append(part)
    if named:
        datasets.append(_read_table(named))
    spelling = {name_key(id): id for id in [*study.dropped, *study.dataset.ids]}
    by_video: dict[str, dict[str, str]] = defaultdict(dict)
    for dataset in datasets:
        labelled = {id: video.facts for id, video in dataset.videos.items()}
        for id, facts in (labelled | dataset.listed).items():
            by_video[spelling.setdefault(name_key(id), id)] |= facts
    tables = {path: case for dataset in datasets for path, case in dataset.fact_tables.items()}
    return Facts(with_distinct_cases(by_video), tables)


def _read_table(table: Path) -> Dataset:
    columns = {"video": PLACING["video"]} | FACTS
    sheet = with_columns(table, read_sheets(table, headers_of(columns)), columns, ["video"])
    dataset = Dataset(table.parent, "table")
    for fault in sheet.faults:
        dataset.error(fault)
    read_facts(dataset, [sheet], Videos(table.parent, Answers()))
    dataset.raise_errors()
    return dataset
