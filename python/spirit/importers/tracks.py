"""From a file's columns to each video's tracks, with the time that somebody looked at."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import header_key
from spirit.data.labels.tracks import Interval, Maker, Origin, Stamp, Track
from spirit.data.records import Dataset
from spirit.importers import marks
from spirit.importers.answers import Marks
from spirit.importers.columns import LIKE_PHASES, PARTS, PRESENT, holds_flags
from spirit.importers.label_file import EXCLUSIVE, NO_END, LabelFile
from spirit.importers.timing import Timing

# What stands between the three parts of a triplet's name. A part may hold a comma, but no tab.
BETWEEN_PARTS = ",\t"
# Two phases may overlap by less than this many seconds. The later one keeps its start.
MAX_OVERLAP = 1
_NULL_PARTS = ("", "null_verb", "null_target")
# What people type for an empty cell. "?" does not say that no event shows, so it is for phases.
_NO_PHASE = re.compile(r"[-\u2013\u2014?\s]+")
_NO_EVENT = re.compile(r"[-\u2013\u2014\s]+")
# Of the words that mark a row of totals, "subtotal" and "mean" may well be a class's name.
_TOTAL = re.compile(r"(grand )?total( time| duration)?:?", re.IGNORECASE)
_DITTO = ('"', "''", "\u201d", "\u3003", "ditto")

# The intervals of each column, for one video and one annotator.
Tiers = Mapping[str, Sequence[Interval]]


@dataclass
class TrackReader:
    """Makes the tracks of one file. `columns` has those that hold each track."""

    dataset: Dataset
    file: LabelFile
    columns: Mapping[str, list[str]]
    timing: Timing

    def __post_init__(self) -> None:
        file = self.file
        self.first_frame = self.timing.first_frame(file)
        events = () if file.is_ours else self.columns.get("event", ())
        self.flags = {column for column in events if holds_flags(file, column)}
        self.label_columns = {c for c in file.columns if header_key(c) in ("phase", *LIKE_PHASES)}
        self.label_columns.update(*self.columns.values())

    def tracks(self) -> Iterator[tuple[str, str, Track]]:
        """Yield a video, the name of a track and that track, for each annotator."""
        file = self.file
        if file.unit_is_guessed and self.columns.keys() & EXCLUSIVE:
            self.timing.require_no_minutes(file)
        for (video, annotator), tiers in file.tiers.items():
            stamp = file.stamps.get((video, annotator), Stamp())
            origin = Origin(file.path, file.sheet, annotator, file.is_review, stamp)
            with self.dataset.collecting(video):
                self.timing.require_same_length(file, video, stamp.footage)
            for name in self.columns:
                with self.dataset.collecting(video, name):
                    if intervals := self._intervals(video, name, tiers):
                        yield video, name, Track.of(intervals, origin)

    def _intervals(self, video: str, track: str, tiers: Tiers) -> list[Interval]:
        file, is_exclusive = self.file, track in EXCLUSIVE
        if not file.is_ours and track != "triplet":
            tiers = _emptied(tiers, _NO_PHASE if is_exclusive else _NO_EVENT)
        cells = self._usable_cells(video, track, tiers)
        named = self._named(video, track, cells)
        blank = self._blank(video, track, tiers, cells, named)
        if not named and not blank:
            return []
        if file.edges or (not file.is_ours and marks.name_their_edges(named)):
            named, blank = marks.from_starts_and_stops(self.dataset, file, named + blank), []
            kind = None
        else:
            kind = self._kind_of_marks(video, tiers, cells, is_exclusive)
        if kind == "samples":
            # A sample that only another column labels shows nothing of this track.
            blank = _unnamed(cells, named)
        intervals = named + blank
        if kind:
            intervals = marks.with_ends(self.dataset, file, video, intervals, kind)
        if not file.is_ours:
            annotated = [] if is_exclusive else self._annotated(video, intervals, kind)
            named = [interval for interval in intervals if interval.name]
            intervals = [*Track.of(named).joined().intervals, *annotated]
        if not intervals:
            return []
        intervals = self.timing.in_seconds(file, video, intervals, self.first_frame)
        return self._one_at_a_time(video, track, intervals) if is_exclusive else intervals

    def _usable_cells(self, video: str, track: str, tiers: Tiers) -> Tiers:
        """Return the intervals of a track's columns, and report those that cannot be used."""
        usable: dict[str, list[Interval]] = {column: [] for column in self.columns[track]}
        for column, cells in usable.items():
            for cell in tiers.get(column, ()):
                if cell.place in self.file.faults:
                    self._report(video, track, cell, self.file.faults[cell.place])
                elif cell.name in _DITTO and not self.file.is_ours:
                    self._report(video, track, cell, "has a ditto mark. Write the label again")
                elif _TOTAL.fullmatch(cell.name) and not self.file.is_ours:
                    cause = (
                        f"has the label {cell.name!r}. If it sums up other rows, delete it. If it "
                        "is a class, give it a fuller name"
                    )
                    self._report(video, track, cell, cause)
                elif cell.end < max(cell.start, 0):
                    self._report(video, track, cell, "ends before it starts, or before the video")
                else:
                    cells.append(cell if cell.start >= 0 else cell._replace(start=0.0))
        return usable

    def _named(self, video: str, track: str, cells: Tiers) -> list[Interval]:
        """Return an interval for each class that a cell names, in lower case."""
        named = []
        if track == "triplet":
            for cell, parts in _side_by_side(cells):
                try:
                    named.append(cell._replace(name=_triplet_name(parts).lower()))
                except ValueError as fault:
                    self._report(video, track, cell, str(fault))
        else:
            for column, own in cells.items():
                for cell in own:
                    names = self._names(track, column, cell.name.lower())
                    named += [cell._replace(name=name) for name in names if name]
        if track not in EXCLUSIVE:
            for cell in named:
                if 0 < cell.start == cell.end and self.file.edges.get(cell.place) != "stop":
                    cause = "ends as it starts, so no frame shows it; give it a length"
                    self._report(video, track, cell, cause)
        return named

    def _names(self, track: str, column: str, text: str) -> list[str]:
        if track in EXCLUSIVE or self.file.is_ours:
            return [text]
        if column in self.flags:
            return [column.lower()] if text in PRESENT else []
        return [name.strip() for name in text.split(";")]

    def _blank(
        self, video: str, track: str, tiers: Tiers, cells: Tiers, named: Sequence[Interval]
    ) -> list[Interval]:
        """Return the rows that say that nothing shows. A row for another track does not."""
        file = self.file
        filled = {_row(cell) for c in self.label_columns for cell in tiers.get(c, ()) if cell.name}
        filled_here = {_row(cell) for own in cells.values() for cell in own if cell.name}
        blank = [
            cell
            for cell in _unnamed(cells, named)
            if _row(cell) in filled_here or _row(cell) not in filled
        ]
        if file.needs_labels and not file.is_ours and self.columns.keys() <= {*EXCLUSIVE}:
            for cell in blank:
                if cell.start != cell.end:
                    cause = "has no phase; leave out the rows for time that has none"
                    self._report(video, track, cell, cause)
        return blank

    def _kind_of_marks(
        self, video: str, tiers: Tiers, cells: Tiers, is_exclusive: bool
    ) -> Marks | None:
        """Return what the labels without an end are, or None if there are none."""
        file, given = self.file, self.timing.videos.answers.marks
        if not any(cell.end == NO_END for own in cells.values() for cell in own):
            return "samples" if file.marks == "samples" else None
        if file.marks and (file.noun == "column" or file.unit == "images"):
            return file.marks
        if given:
            return given
        if is_exclusive and file.marks:
            kind: Marks = file.marks
        else:
            times = {cell.start for own in cells.values() for cell in own if cell.end == NO_END}
            # An attribute may tell two marks of one label apart.
            every_column = [c for own in tiers.values() for c in own if c.start in times]
            kind = marks.meaning(file, video, every_column, is_exclusive)
        self.dataset.settled["format_options.marks"].add(kind)
        return kind

    def _annotated(
        self, video: str, intervals: Sequence[Interval], kind: Marks | None
    ) -> list[Interval]:
        """Return the time in which the labels of a track that may overlap are complete.

        Whoever lists intervals has watched the whole video, unless the file says less.
        """
        file = self.file
        own = [interval for interval in intervals if interval.maker != "model"]
        if not own:
            return []
        blank = [interval for interval in own if not interval.name]
        if file.unit == "images" or (kind == "samples" and (self.flags or blank)):
            return list(Track.of(cell._replace(name="") for cell in own).joined().intervals)
        first, last = min(cell.start for cell in own), max(cell.end for cell in own)
        start, end = 0.0, math.inf
        if video in file.shown:
            start, end = file.shown[video]
        elif kind == "samples":
            start, end = first, last
        elif kind is None:
            # A row without a label at either end says how far its writer looked.
            lasting = [cell for cell in blank if cell.start < cell.end]
            start = first if any(cell.start == first for cell in lasting) else start
            end = last if any(cell.end == last for cell in lasting) else end
        # Without a recording, an open end reaches only as far as another interval does.
        return [Interval(start, end, place=own[0].place), *blank]

    def _one_at_a_time(self, video: str, track: str, intervals: list[Interval]) -> list[Interval]:
        """Where two of a person's labels overlap briefly, give that time to the later one."""
        labels: list[Interval] = []
        others: list[Interval] = []
        for interval in intervals:
            is_label = interval.name and interval.maker != "model" and interval.start < interval.end
            (labels if is_label else others).append(interval)
        pieces: list[Interval] = []
        # Of two that start together, the shorter counts as the later.
        for label in sorted(labels, key=lambda label: (label.start, -label.end)):
            first = len(pieces)
            while first and pieces[first - 1].end > label.start:
                first -= 1
            if any(_clash(piece, label) for piece in pieces[first:]):
                cause = (
                    f"overlaps another {track} of {video} at {label.start:.10g} s. Correct its "
                    "times or, if these labels may overlap, name their column in data.columns.event"
                )
                self._report(video, track, label, cause)
                continue
            earlier = Track.of(pieces[first:]).outside([(label.start, label.end)])
            pieces[first:] = sorted([*earlier.intervals, label])
        return pieces + others

    def _report(self, video: str, track: str, interval: Interval, cause: str) -> None:
        self.dataset.error(f"{self.file.path}: {interval.place} {cause}", video, track)


def _emptied(tiers: Tiers, placeholder: re.Pattern[str]) -> Tiers:
    """Take a cell that holds only a placeholder, such as "-", as an empty one."""
    return {
        column: [
            cell._replace(name="") if placeholder.fullmatch(cell.name) else cell for cell in own
        ]
        for column, own in tiers.items()
    }


def _row(cell: Interval) -> tuple[str, float, float]:
    """Return what the cells of one row have in common."""
    return cell.place, cell.start, cell.end


def _unnamed(cells: Tiers, named: Sequence[Interval]) -> list[Interval]:
    """Return an interval without a name for each row that names no class."""
    rows = {_row(cell): cell for own in cells.values() for cell in own}
    for cell in named:
        rows.pop(_row(cell), None)
    return [cell._replace(name="") for cell in rows.values()]


def _clash(one: Interval, other: Interval) -> bool:
    if name_key(one.name) == name_key(other.name):
        return False
    overlap = round(min(one.end, other.end) - max(one.start, other.start), 6)
    return overlap >= MAX_OVERLAP or (one.start, one.end) == (other.start, other.end)


def _side_by_side(cells: Tiers) -> Iterator[tuple[Interval, list[str]]]:
    """Yield each interval that has a label, with what each column says for the same time."""
    rows: dict[tuple[float, float, Maker, int], dict[str, Interval]] = defaultdict(dict)
    for column, own in cells.items():
        # Several triplets may have the same time. The n-th of each column belong together.
        counts: Counter[tuple[float, float, Maker]] = Counter()
        for cell in own:
            when = cell.start, cell.end, cell.maker
            rows[(*when, counts[when])][column] = cell
            counts[when] += 1
    for row in rows.values():
        names = [row[column].name if column in row else "" for column in cells]
        if any(names):
            yield next(iter(row.values())), names


def _triplet_name(cells: Sequence[str]) -> str:
    """Read three cells, or one with commas. An instrument alone is a null triplet."""
    parts = [part.strip() for part in (cells if len(cells) > 1 else cells[0].split(","))]
    if len(parts) != len(PARTS):
        raise ValueError('needs a triplet such as "hook,dissect,gallbladder"')
    if any(";" in part for part in parts):
        raise ValueError("has several triplets. Give each of them a row")
    instrument, verb, target = parts
    if not instrument or bool(verb) != bool(target):
        raise ValueError(f"has no {PARTS[parts.index('')]}")
    return BETWEEN_PARTS.join(part or null for part, null in zip(parts, _NULL_PARTS, strict=True))
