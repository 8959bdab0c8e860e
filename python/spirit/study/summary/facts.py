"""What is known of each video of a study, from every table of videos that belongs to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import header_key, headers_of, with_columns
from spirit.data.readers import with_distinct_cases
from spirit.data.records import Dataset
from spirit.data.sources.joined import table_of_videos
from spirit.errors import InputError, some, suggestion
from spirit.importers.answers import Answers
from spirit.importers.facts import FACTS, read_facts, value_key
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
        contradictions: For each fact that a video has two values of, a message that names them.
    """

    by_video: dict[str, dict[str, str]]
    tables: dict[Path, str]
    contradictions: dict[str, str]

    def require_one_value(self, fact: str) -> None:
        """Refuse to group the videos by a fact on which the tables disagree."""
        if fact in self.contradictions:
            raise InputError(self.contradictions[fact])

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

    Each column of `named` takes the place of that column in all the others. A video to which it
    gives no case keeps its own, or the parts of one operation would count as several.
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
    spelling = {name_key(id): id for id in [*study.dropped, *study.dataset.ids]}
    facts, first = _merged(datasets, spelling), [_read_table(named)] if named else []
    facts = _with_columns_of(facts, _merged(first, spelling))
    return _with_cases(facts, first, datasets, spelling)


def _with_cases(
    facts: Facts, named: Sequence[Dataset], others: Sequence[Dataset], spelling: dict[str, str]
) -> Facts:
    """Give each video the case from the first table that has one. `case` goes before `patient`."""

    def has_own_cases(dataset: Dataset) -> bool:
        return any(header_key(text).startswith("case") for text in dataset.fact_tables.values())

    by_video = {id: dict(known) for id, known in facts.by_video.items()}
    tables = dict.fromkeys(facts.tables, "")
    givers: dict[str, Dataset] = {}
    for dataset in sorted([*named, *others], key=has_own_cases, reverse=True):
        for id, known in _facts_by_video(dataset, spelling).items():
            if "case" not in known:
                continue
            giver = givers.setdefault(id, dataset)
            if giver is dataset:
                by_video[id]["case"] = known["case"]
                tables |= dataset.fact_tables
                continue
            is_named = any(giver is table for table in named)
            are_peers = has_own_cases(giver) == has_own_cases(dataset) and not is_named
            if are_peers and value_key(by_video[id]["case"]) != value_key(known["case"]):
                raise InputError(
                    f"{id} has one case in {giver.root}, and another in {dataset.root}. Correct "
                    "one, or name the table that counts with --videos"
                )
    return replace(facts, by_video=with_distinct_cases(by_video), tables=tables)


def _facts_by_video(dataset: Dataset, spelling: dict[str, str]) -> dict[str, dict[str, str]]:
    labelled = {id: video.facts for id, video in dataset.videos.items()}
    return {
        spelling.setdefault(name_key(id), id): known
        for id, known in (labelled | dataset.listed).items()
    }


def _merged(datasets: Sequence[Dataset], spelling: dict[str, str]) -> Facts:
    """Put together all facts but the cases. `spelling` has the videos' names by key."""
    merged = Facts(defaultdict(dict), {}, {})
    roots: dict[tuple[str, str], Path] = {}
    for dataset in datasets:
        merged.tables.update(dataset.fact_tables)
        merged.contradictions.update(dataset.contradictions)
        for id, facts in _facts_by_video(dataset, spelling).items():
            known = merged.by_video[id]
            for fact, value in facts.items():
                if fact == "case":
                    continue
                root = roots.setdefault((id, fact), dataset.root)
                if value_key(known.setdefault(fact, value)) != value_key(value):
                    merged.contradictions[fact] = (
                        f"The {fact} of {id} is {known[fact]} in {root}, and {value} in "
                        f"{dataset.root}. Correct one, or name the table that counts with --videos"
                    )
    return merged


def _with_columns_of(found: Facts, named: Facts) -> Facts:
    replaced = {fact for facts in named.by_video.values() for fact in facts}

    def others(by_fact: Mapping[str, str]) -> dict[str, str]:
        return {fact: text for fact, text in by_fact.items() if fact not in replaced}

    by_video = {
        id: others(found.by_video.get(id, {})) | named.by_video.get(id, {})
        for id in found.by_video | named.by_video
    }
    contradictions = others(found.contradictions) | named.contradictions
    return Facts(by_video, found.tables | named.tables, contradictions)


def _read_table(table: Path) -> Dataset:
    columns = {"video": PLACING["video"]} | FACTS
    sheet = with_columns(table, read_sheets(table, headers_of(columns)), columns, ["video"])
    dataset = Dataset(table.parent, "table")
    for fault in sheet.faults:
        dataset.error(fault)
    read_facts(dataset, [sheet], Videos(table.parent, Answers()))
    dataset.raise_errors()
    return dataset
