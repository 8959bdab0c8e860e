"""A user's own recordings, labelled by tables of intervals."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spirit.config import options
from spirit.config.schema import Location
from spirit.datasets.classes import from_lists, name_key, read_classes
from spirit.datasets.layout import VIDEO_SUFFIXES, recording_id, recordings, visible
from spirit.datasets.readers import base
from spirit.datasets.readers.per_video import MAX_CELLS
from spirit.datasets.records import UNLABELLED, Classes, Dataset, Video
from spirit.datasets.spreadsheet import Sheet, read_sheet
from spirit.errors import InputError, counted, some, suggestion

PARTS = ("instrument", "verb", "target")
FACTS = ("case", "centre", "room", "surgeon", "procedure", "date")
_COLUMNS = {
    "video": ("videoid", "videoname", "videofile", "file", "filename"),
    "start": ("starttime", "begin"),
    "end": ("endtime", "stop"),
    "instrument": ("tool",),
    "verb": (),
    "target": (),
    "phase": (),
    "case": ("caseid",),
    "centre": ("center", "hospital"),
    "room": (),
    "surgeon": (),
    "procedure": (),
    "date": (),
    # `predict --segments` writes these, and they are no labels.
    "duration": (),
    "score": (),
}
_TOTAL = re.compile(r"(grand |sub-?)?totals?|sum|mean|average|gesamt|summe|totale|totaal")
_NULLS = ("", "null_verb", "null_target")


@dataclass(frozen=True)
class Interval:
    """One row, which covers the whole seconds `first` up to but not including `stop`."""

    sheet: Sheet
    row: int
    first: int
    stop: int
    triplet: tuple[str, ...]
    phase: str


class Reader(base.Reader):
    layout = (
        "video files, and a CSV with video, start, end, and instrument, verb and target or phase"
    )

    class Options(options.Options):
        classes: Location | None = None

    def read(self, dataset: Dataset) -> None:
        listed = read_classes(self.options.classes) if self.options.classes else None
        _read(dataset, self.model_classes or listed)


def _read(dataset: Dataset, classes: Classes | None) -> None:
    named = dataset.root if dataset.root.is_file() else None
    dataset.root = named.parent if named else dataset.root
    labels, catalogues = _find_sheets(dataset, named)
    ids = VideoIds(dataset.root)
    intervals: dict[str, list[Interval]] = defaultdict(list)
    for sheet in labels + catalogues:
        _drop_totals(dataset, sheet, ids)
        if sheet.unread:
            dataset.warn(f"{sheet.path}: these columns are not read: {some(sheet.unread, 20)}")
    for sheet in labels:
        for row in sheet.rows:
            with dataset.collecting():
                id = ids.of(sheet, row)
                with dataset.collecting(id):
                    intervals[id].append(_interval(sheet, row))
        if not sheet.rows and not sheet.faults:
            dataset.error(f"{sheet.path}: has no rows below its header")
    rows = [interval for own in intervals.values() for interval in own]
    if not rows:
        return
    if not classes and (dataset.root / "classes.json").exists():
        classes = read_classes(dataset.root / "classes.json")
    implied = _implied_classes(dataset, rows, classes or Classes())
    painter = Painter(dataset, implied)
    _report_unlisted(dataset, painter, intervals)
    facts = _facts(dataset, labels + catalogues, ids)
    for id, own in sorted(intervals.items()):
        if own:
            with dataset.collecting(id):
                dataset.videos[id] = painter.video(id, own, facts[id])
    if brief := [i for i in rows if i.first == i.stop]:
        where = f"{brief[0].sheet.path}: rows {some(i.row for i in brief)}"
        dataset.warn(f"{where} cover no whole second, so they label no sample")
    dataset.classes = implied


def _find_sheets(dataset: Dataset, named: Path | None) -> tuple[list[Sheet], list[Sheet]]:
    """Sort the tables in the root into those of intervals and those of videos."""
    beside = visible(dataset.root)
    paths = [path for path in beside if path.suffix.lower() in (".csv", ".tsv", ".txt")]
    labels, catalogues, refusals = [], [], []
    for path in [named, *(p for p in paths if p != named)] if named else paths:
        try:
            sheet = read_sheet(path, _COLUMNS, ("video",))
            if set(sheet.columns) & {"start", "end", "phase", *PARTS} or path == named:
                sheet = read_sheet(path, _COLUMNS, ("video", "start", "end"))
        except InputError as error:
            if path == named or (not named and path.suffix.lower() != ".txt"):
                refusals.append(str(error))
            elif path.suffix.lower() != ".txt":
                dataset.warn(f"{error}; it was left out")
            continue
        if "start" not in sheet.columns:
            catalogues.append(sheet)
        elif not named or path == named:
            labels.append(sheet)
    for message in refusals + [fault for sheet in labels + catalogues for fault in sheet.faults]:
        dataset.error(message)
    for sheet in labels:
        parts = [part for part in PARTS if part in sheet.columns]
        if len(parts) not in (0, 3) or not (parts or "phase" in sheet.columns):
            raise InputError(f"{sheet.path}: needs the columns {', '.join(PARTS)}, or phase")
    for column in ("instrument", "phase"):
        if len(rivals := [sheet.path.name for sheet in labels if column in sheet.columns]) > 1:
            raise InputError(
                f"{dataset.root}: {some(rivals)} all hold intervals with {column}; keep one, or "
                "give the file itself as the root"
            )
    if not paths and (
        books := [p for p in beside if p.suffix.lower() in (".xlsx", ".xls", ".ods")]
    ):
        raise InputError(f"{books[0]}: is a workbook; save its sheet as CSV UTF-8")
    return labels, catalogues


class VideoIds:
    """Turns cells such as `videos\\Case 1.MP4` into ids, spelt as the recordings are."""

    def __init__(self, root: Path) -> None:
        self.spelling = {name_key(id): id for id in map(recording_id, recordings(root))}
        self.folders: dict[str, str] = {}

    def of(self, sheet: Sheet, row: int) -> str:
        cell = sheet.rows[row]["video"]
        *folders, name = re.split(r"[/\\]", cell)
        stem, dot, suffix = name.rpartition(".")
        if f"{dot}{suffix.lower()}" in VIDEO_SUFFIXES and name_key(name) not in self.spelling:
            name = stem.strip()
        if not name or name.startswith(".") or ".." in folders or len(name.encode()) > 200:
            raise sheet.fault(row, f"has video {cell!r:.80}; write the file's name alone")
        folder = name_key("/".join(folders))
        if folder and self.folders.setdefault(name_key(name), folder) != folder:
            raise sheet.fault(row, f"has a second video named {name}; give each its own name")
        return self.spelling.setdefault(name_key(name), name)


def _drop_totals(dataset: Dataset, sheet: Sheet, ids: VideoIds) -> None:
    """Leave out the rows in which a spreadsheet sums up the others."""
    for row, cells in list(sheet.rows.items()):
        word = name_key(cells["video"] or next(filter(None, cells.values()), "")).rstrip(": ")
        if _TOTAL.fullmatch(word) and word not in ids.spelling:
            dataset.warn(f"{sheet.path}: row {row} is taken as a total, and left out")
            del sheet.rows[row]


def _interval(sheet: Sheet, row: int) -> Interval:
    cells, start, end = sheet.rows[row], sheet.seconds(row, "start"), sheet.seconds(row, "end")
    if end < start:
        raise sheet.fault(row, f"ends at {cells['end']}, before it starts at {cells['start']}")
    names, phase = [cells.get(part, "").lower() for part in PARTS], cells.get("phase", "").lower()
    if any(names) and (not names[0] or bool(names[1]) != bool(names[2])):
        raise sheet.fault(row, f"has no {PARTS[names.index('')]}")
    if not (any(names) or phase or "instrument" in cells):
        raise sheet.fault(row, "has no phase; leave out rows for time that has none")
    triplet = tuple(name or null for name, null in zip(names, _NULLS, strict=True))
    return Interval(sheet, row, math.ceil(start), math.ceil(end), triplet * any(names), phase)


def _implied_classes(dataset: Dataset, rows: list[Interval], given: Classes) -> Classes:
    """List the table's classes in alphabetical order, for the tasks that `given` has none for."""

    def names(written: Iterable[str]) -> list[str]:
        spellings = defaultdict(list)
        for name in sorted(set(written), reverse=True):
            spellings[name_key(name)].append(name)
        for alike in spellings.values():
            if len(alike) > 1:
                dataset.warn(f"{rows[0].sheet.path}: {some(alike)} are taken as one class")
        bare: dict[str, str] = {}
        for key, (name, *_) in spellings.items():
            if (other := bare.setdefault(re.sub(r"[\W_]", "", key), name)) != name:
                dataset.warn(
                    f"{rows[0].sheet.path}: {other!r} and {name!r} are two classes; "
                    "if they are one, spell them alike"
                )
        return [spellings[key][0] for key in sorted(spellings)]

    triplets = {interval.triplet for interval in rows if interval.triplet}
    parts = [names(triplet[k] for triplet in triplets) for k in range(3)]
    places = [{name_key(name): k for k, name in enumerate(part)} for part in parts]
    lists = dict(zip(("instruments", "verbs", "targets"), parts, strict=True)) | {
        "phases": names(interval.phase for interval in rows if interval.phase),
        "triplets": sorted({tuple(places[k][name_key(t[k])] for k in range(3)) for t in triplets}),
    }
    own = from_lists(lists, rows[0].sheet.path)
    return Classes(
        own.ontology and (given.ontology or own.ontology),
        own.phases and (given.phases or own.phases),
    )


class Painter:
    """Turns a video's intervals into one label per second."""

    def __init__(self, dataset: Dataset, classes: Classes) -> None:
        self.dataset = dataset
        triplets = classes.ontology.names("ivt") if classes.ontology else []
        self.triplets = {name_key(name): k for k, name in enumerate(triplets)}
        self.phases = {name_key(name): k for k, name in enumerate(classes.phases)}

    def video(self, id: str, intervals: list[Interval], facts: dict[str, str]) -> Video:
        length, path = max(interval.stop for interval in intervals), intervals[0].sheet.path
        if not 0 < length * max(len(self.triplets), 1) <= MAX_CELLS:
            raise InputError(f"{path}: {id} must have from 1 to {MAX_CELLS:,} seconds x triplets")
        triplets, phases = np.zeros((length, len(self.triplets)), bool), np.full(length, UNLABELLED)
        for interval in intervals:
            span = slice(interval.first, interval.stop)
            triplet = self.triplets.get(name_key(",".join(interval.triplet)))
            phase = self.phases.get(name_key(interval.phase))
            if triplet is not None:
                triplets[span, triplet] = True
            if phase is not None:
                torn = np.flatnonzero((phases[span] != UNLABELLED) & (phases[span] != phase))
                if len(torn):
                    cause = f"overlaps another phase of {id} at {interval.first + torn[0]} s"
                    self.dataset.error(str(interval.sheet.fault(interval.row, cause)), id)
                else:
                    phases[span] = phase
        video = Video(
            id,
            path,
            np.arange(length),
            triplets if self.triplets else None,
            phases if self.phases else None,
            from_intervals=True,
            facts=facts,
        )
        return video if self.triplets else video.labelled_for("phases")


def _report_unlisted(
    dataset: Dataset, painter: Painter, intervals: dict[str, list[Interval]]
) -> None:
    """Name the classes that the class list lacks, in one error for all the videos concerned."""
    uses: dict[str, list[tuple[str, Interval]]] = defaultdict(list)
    for id, rows in intervals.items():
        for interval in rows:
            triplet = ",".join(interval.triplet)
            for name, listed in ((triplet, painter.triplets), (interval.phase, painter.phases)):
                if name and name_key(name) not in listed:
                    uses[name].append((id, interval))
    if not uses:
        return
    told = []
    for name in list(uses)[:8]:
        rows = [interval for _, interval in uses[name]]
        hint = suggestion(name[:120], [*painter.triplets, *painter.phases])
        told.append(f"{name!r:.120} ({counted(len(rows), 'row')}, from row {rows[0].row}{hint})")
    rest = f" and {len(uses) - len(told):,} more" if len(uses) > len(told) else ""
    message = f"{rows[0].sheet.path}: not in the class list: {', '.join(told)}{rest}"
    for id in {id for used in uses.values() for id, _ in used}:
        dataset.error(message, id)


def _facts(dataset: Dataset, sheets: list[Sheet], ids: VideoIds) -> dict[str, dict[str, str]]:
    facts: dict[str, dict[str, str]] = defaultdict(dict)
    spelling: dict[tuple[str, str], str] = {}
    for sheet in sheets:
        for row, cells in sheet.rows.items():
            with dataset.collecting():
                for fact in filter(cells.get, FACTS):
                    id = ids.of(sheet, row)
                    value = spelling.setdefault((fact, name_key(cells[fact])), cells[fact])
                    if facts[id].setdefault(fact, value) != value:
                        raise sheet.fault(row, f"gives {id} a second {fact}, {value}")
    return facts
