"""From a table's rows to each video's labels, and to the time that somebody looked at."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spirit.data.records import Dataset
from spirit.data.spreadsheet import header_key
from spirit.importers import marks
from spirit.importers.answers import Marks
from spirit.importers.columns import LIKE_PHASES, PARTS, PRESENT, holds_flags
from spirit.importers.rows import LabelTable, Row
from spirit.importers.spans import EXCLUSIVE, Label, Labelling, Span
from spirit.importers.timing import Timing

_NULLS = ("", "null_verb", "null_target")
# Neighbouring phases may overlap by less than this many seconds. The later one keeps its start.
MAX_OVERLAP = 1
_OVERLAP = "mend it or, if these labels may overlap, name their column in data.columns.event"


@dataclass
class Labellings:
    """Reads one table. `columns` are those of each of its tracks."""

    dataset: Dataset
    table: LabelTable
    columns: Mapping[str, list[str]]
    timing: Timing

    def __post_init__(self) -> None:
        table, event_columns = self.table, self.columns.get("event", ())
        self.first_frame = self.timing.first_frame(table) if table.rows else 0
        self.flags = {c for c in event_columns if not table.is_ours and holds_flags(table, c)}
        self.label_columns = [c for c in table.columns if header_key(c) in ("phase", *LIKE_PHASES)]
        self.label_columns += [column for own in self.columns.values() for column in own]

    def __iter__(self) -> Iterator[Labelling]:
        table, groups = self.table, defaultdict(list)
        for row in table.rows:
            groups[row.video, row.annotator].append(row)
        for (video, annotator), rows in groups.items():
            for track, columns in self.columns.items():
                own = [row for row in rows if any(column in row.labels for column in columns)]
                with self.dataset.collecting(video, track):
                    if own and (spans := self._spans(video, track, own)):
                        origin = table.path, table.sheet, annotator
                        yield Labelling(*origin, video, track, spans, table.is_review)

    def _spans(self, video: str, track: str, rows: Sequence[Row]) -> list[Span]:
        table, is_exclusive = self.table, track in EXCLUSIVE
        without_end = [row for row in rows if row.end is None]
        kind = self._meaning(without_end, is_exclusive) if without_end else table.marks
        kind = None if not without_end and kind == "starts" else kind
        spans, points = self._parsed(track, rows, kind)
        if points and kind:
            last = table.shown.get(video, (0, math.inf))[1]
            times = sorted({row.start for row in without_end})
            spans += marks.with_ends(table, points, kind, times, last)
        if not table.is_ours:
            spans = _runs(spans) if not table.needs_labels else spans
            looked_at = [] if is_exclusive else self._looked_at(video, spans, kind)
            spans = [span for span in spans if span.label] + looked_at
        if not spans:
            return []
        spans = self.timing.in_seconds(table, video, spans, self.first_frame)
        return self._one_at_a_time(video, track, spans) if is_exclusive else spans

    def _meaning(self, rows: Sequence[Row], is_exclusive: bool) -> Marks:
        table, given = self.table, self.timing.videos.answers.marks
        if table.marks and (table.noun == "column" or table.unit == "images"):
            return table.marks
        if given:
            return given
        kind = (is_exclusive and table.marks) or marks.meaning(table, rows, is_exclusive)
        self.dataset.settled["format_options.marks"].add(kind)
        return kind

    def _parsed(
        self, track: str, rows: Sequence[Row], kind: Marks | None
    ) -> tuple[list[Span], list[Span]]:
        """Return the spans that have an end, and the marks. Faulty rows are reported."""
        table = self.table
        spans: list[Span] = []
        points: list[Span] = []
        needs_phase = table.needs_labels and not table.is_ours and set(self.columns) <= {*EXCLUSIVE}
        says_anything = False
        for row in rows:
            cells = {column: row.labels.get(column, "").lower() for column in self.columns[track]}
            is_blank = not any(row.labels.get(column) for column in self.label_columns)
            try:
                if row.fault:
                    raise ValueError(row.fault)
                if row.end is not None and row.end < max(row.start, 0):
                    raise ValueError("ends before it starts, or before the video does")
                if is_blank and needs_phase and row.start != row.end:
                    raise ValueError("has no phase; leave out rows for time that has none")
                labels = self._labels(track, cells)
                if labels and 0 < row.start == row.end and track not in EXCLUSIVE:
                    raise ValueError("ends as it starts, so no frame shows it; give it a length")
            except ValueError as fault:
                self.dataset.error(f"{table.path}: {row.place} {fault}", row.video, track)
                continue
            # A row for another column says nothing of this one, unless each row is a sample.
            speaks = any(cells.values()) or is_blank
            says_anything |= speaks
            if speaks or kind == "samples":
                start, end = float(max(row.start, 0)), math.inf if row.end is None else row.end
                new = [
                    Span(row.place, start, float(end), name, row.maker) for name in labels or [()]
                ]
                (points if row.end is None else spans).extend(new)
        return (spans, points) if says_anything else ([], [])

    def _labels(self, track: str, cells: dict[str, str]) -> list[Label]:
        names = list(cells.values())
        if not any(names):
            return []
        if track == "triplet":
            return [_triplet(names if len(names) > 1 else names[0].split(","))]
        if track in EXCLUSIVE or self.table.is_ours:
            return [(name,) for name in names if name]
        # A cell names events, parted by semicolons, or says whether its column's event shows.
        events = []
        for column, cell in cells.items():
            if column not in self.flags:
                events += cell.split(";")
            elif cell in PRESENT:
                events.append(column.lower())
        return [(name.strip(),) for name in events if name.strip()]

    def _looked_at(self, video: str, spans: Sequence[Span], kind: Marks | None) -> list[Span]:
        """Return the time in which the labels of an overlapping track are complete.

        Whoever lists intervals has watched the whole video, unless the file says less.
        """
        table, own = self.table, [span for span in spans if span.maker != "model"]
        if not own:
            return []
        has_blanks = bool(self.flags) or not all(span.label for span in own)
        if table.unit == "images" or (kind == "samples" and has_blanks):
            return _runs([span._replace(label=()) for span in own])
        first, last = min(span.start for span in own), max(span.end for span in own)
        start, end = 0.0, math.inf
        if video in table.shown:
            start, end = table.shown[video]
        elif kind == "samples":
            start, end = first, last
        elif kind is None:
            # A row without a label at either end says how far its writer looked.
            blank = [span for span in own if not span.label and span.start < span.end]
            start = first if any(span.start == first for span in blank) else start
            end = last if any(span.end == last for span in blank) else end
        # Without a recording, an open end reaches only as far as a span does.
        stated = [span._replace(label=()) for span in own if not span.label]
        return [Span(own[0].place, start, end, ()), *stated]

    def _one_at_a_time(self, video: str, track: str, spans: list[Span]) -> list[Span]:
        """End each of a person's labels where the next starts, if they overlap only slightly."""
        kept = [span for span in spans if not span.label or span.maker == "model"]
        ordered: list[Span] = []
        labelled = (span for span in spans if span.label and span.maker != "model")
        for span in sorted(labelled, key=lambda span: (span.start, span.end)):
            before = ordered[-1] if ordered else None
            if span.start == span.end:
                kept.append(span)
            elif not before or before.end <= span.start:
                ordered.append(span)
            elif before.key == span.key:
                ordered[-1] = before._replace(end=max(before.end, span.end))
            elif before.start < span.start < before.end < min(span.start + MAX_OVERLAP, span.end):
                ordered[-1:] = [before._replace(end=span.start), span]
            else:
                cause = f"overlaps another {track} of {video} at {span.start:.10g} s"
                message = f"{self.table.path}: {span.place} {cause}; {_OVERLAP}"
                self.dataset.error(message, video, track)
        return ordered + kept


def _triplet(names: list[str]) -> Label:
    """An instrument alone is a null triplet."""
    names = [name.strip() for name in names]
    if len(names) != len(PARTS):
        raise ValueError('needs a triplet such as "hook,dissect,gallbladder"')
    if not names[0] or bool(names[1]) != bool(names[2]):
        raise ValueError(f"has no {PARTS[names.index('')]}")
    return tuple(name or null for name, null in zip(names, _NULLS, strict=True))


def _runs(spans: list[Span]) -> list[Span]:
    """Merge each span into the last of its label and maker, if it starts where that ends."""
    runs: list[Span] = []
    last: dict[tuple[Label, str], int] = {}
    ends: list[float] = []
    for span in spans:
        k = last.get((span.label, span.maker))
        if k is not None and ends[k] == span.start:
            ends[k] = span.end
        else:
            last[span.label, span.maker] = len(runs)
            runs.append(span)
            ends.append(span.end)
    return [run._replace(end=end) for run, end in zip(runs, ends, strict=True)]
