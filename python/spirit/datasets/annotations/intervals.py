"""From a table's rows, in its own unit, to labels over whole seconds."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spirit.datasets.annotations.columns import LIKE_PHASES, PARTS, PRESENT, holds_flags
from spirit.datasets.annotations.rows import LabelTable, Row, Time
from spirit.datasets.annotations.times import AS_FRAMES
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.records import MAX_SECONDS, Clock, Dataset
from spirit.datasets.spreadsheet import header_key
from spirit.errors import InputError, some

_NULLS = ("", "null_verb", "null_target")
# A class's name, or a triplet's three. It is empty for time that was reviewed and shows none.
Label = tuple[str, ...]


class Span(NamedTuple):
    """A label from `start` up to but not including `end`, or else to the recording's end."""

    place: str
    start: Time
    end: Time | None
    label: Label


class Interval(NamedTuple):
    """A label for the whole seconds `first` up to but not including `stop`."""

    place: str
    first: int
    stop: int
    label: Label


@dataclass(frozen=True)
class Track:
    """One annotator's phases, triplets or events for one video.

    Attributes:
        clock: How the recording's image files are numbered.
        is_sparse: It names images, and says nothing of the others.
        sources: Those of its rows, if it is a review.
    """

    path: Path
    sheet: str
    annotator: str
    video: str
    kind: str
    intervals: list[Interval]
    clock: Clock
    is_sparse: bool
    sources: frozenset[str]


def read_tracks(
    dataset: Dataset, table: LabelTable, columns: Mapping[str, list[str]], videos: Videos
) -> Iterator[Track]:
    groups = defaultdict(list)
    for row in table.rows:
        groups[row.video, row.annotator].append(row)
    flags = {column for column in columns.get("event", ()) if holds_flags(table, column)}
    for (video, annotator), rows in groups.items():
        for kind in columns:
            with dataset.collecting(video):
                spans = _spans(dataset, table, rows, kind, columns, flags)
                if spans and table.points:
                    spans = _from_points(dataset, table, spans)
                if kind == "phase":
                    spans = [span for span in spans if span.label]
                if not table.needs_labels:
                    spans = _runs(spans)
                if spans:
                    intervals, clock = _in_seconds(table, video, spans, videos)
                    is_sparse = table.unit == "images"
                    sources = frozenset(row.source for row in rows if row.source)
                    origin = table.path, table.sheet, annotator
                    yield Track(*origin, video, kind, intervals, clock, is_sparse, sources)


def _spans(
    dataset: Dataset,
    table: LabelTable,
    rows: list[Row],
    kind: str,
    columns: Mapping[str, list[str]],
    flags: set[str],
) -> list[Span]:
    """Take one kind of label from the rows, and report the rows that are faulty."""
    any_label = [c for c in table.columns if header_key(c) in ("phase", *LIKE_PHASES)]
    any_label += itertools.chain(*columns.values())
    needs_phase = table.needs_labels and list(columns) == ["phase"] and not table.is_review
    spans = []
    for row in rows:
        if not any(column in row.labels for column in columns[kind]):
            continue
        cells = {column: row.labels.get(column, "").lower() for column in columns[kind]}
        is_blank = not any(row.labels.get(column) for column in any_label)
        try:
            if row.fault:
                raise ValueError(row.fault)
            if row.end is not None and row.end < max(row.start, 0):
                raise ValueError("ends before it starts, or before the video does")
            if is_blank and needs_phase:
                raise ValueError("has no phase; leave out rows for time that has none")
            labels = _events(cells, flags) if kind == "event" else _labels(list(cells.values()))
        except ValueError as fault:
            dataset.error(f"{table.path}: {row.place} {fault}", row.video)
            continue
        # A row that starts a label in another column does not end the one in this.
        if any(cells.values()) or is_blank or table.points != "starts":
            spans += [Span(row.place, max(row.start, 0), row.end, name) for name in labels or [()]]
    return spans


def _labels(names: list[str]) -> list[Label]:
    """Return the phase in one cell, or the triplet in three, if they are filled."""
    if not any(names):
        return []
    if len(names) == 1:
        return [(names[0],)]
    if not names[0] or bool(names[1]) != bool(names[2]):
        raise ValueError(f"has no {PARTS[names.index('')]}")
    return [tuple(name or null for name, null in zip(names, _NULLS, strict=True))]


def _events(cells: dict[str, str], flags: set[str]) -> list[Label]:
    """A cell names events, parted by semicolons, or says whether its column's event shows."""
    names = []
    for column, cell in cells.items():
        if column not in flags:
            names += cell.split(";")
        elif cell in PRESENT:
            names.append(column.lower())
    return [(name.strip(),) for name in names if name.strip()]


def _from_points(dataset: Dataset, table: LabelTable, points: list[Span]) -> list[Span]:
    """Give each point an end: the next point or, among regular samples, one step on."""
    labels = defaultdict(set)
    for point in points:
        labels[point.start].add(point.label)
    times = sorted(labels)
    pairs = list(itertools.pairwise(times))
    step = Counter(b - a for a, b in pairs).most_common(1)[0][0] if pairs else 1
    repeats = sum(labels[a] == labels[b] for a, b in pairs)
    are_samples = table.points == "samples" or (
        table.points == "either" and bool(pairs) and (step <= 1 or 2 * repeats >= len(pairs))
    )
    ends: dict[Time, Time | None]
    if are_samples:
        # An image stands for itself alone.
        step = 1 if table.unit == "images" else step
        ends = {a: b if 2 * (b - a) <= 3 * step else a + step for a, b in pairs}
        ends[times[-1]] = times[-1] + step
    else:
        if table.points == "either":
            dataset.warn(f"{table.path}: each label is taken to last until the next one")
        ends = {**dict(pairs), times[-1]: None}
        points = [p for p in points if not (p.start == times[-1] and p.label in ((), ("end",)))]
    return [Span(place, start, ends[start], label) for place, start, _, label in points]


def _runs(spans: list[Span]) -> list[Span]:
    """Merge each span into the last of its label, if it starts where that ends."""
    runs: list[Span] = []
    last: dict[Label, int] = {}
    ends: list[Time | None] = []
    for span in spans:
        k = last.get(span.label)
        if k is not None and ends[k] == span.start:
            ends[k] = span.end
        else:
            last[span.label] = len(runs)
            runs.append(span)
            ends.append(span.end)
    return [run._replace(end=end) for run, end in zip(runs, ends, strict=True)]


def _in_seconds(
    table: LabelTable, video: str, spans: list[Span], videos: Videos
) -> tuple[list[Interval], Clock]:
    first = min(span.start for span in spans)
    stop = max(span.start + 1 if span.end is None else span.end for span in spans)
    second: Callable[[Time], int]
    if table.unit == "seconds":
        _require_seconds(table, video, spans, stop, videos)
        second, clock = math.ceil, Clock()
    else:
        second, clock = _frame_timing(table, video, int(first), int(stop), videos)
    length = 0
    if last := next((span for span in spans if span.end is None), None):
        if not videos.path(video):
            raise InputError(
                f"{table.path}: {last.place} lasts until the end of {video}, which has no "
                "recording here. Add it, or a last row with the label `end`"
            )
        number = np.array([videos.last_number(video)])
        length = int((number if videos.file(video) else clock.sample(number))[0]) + 1
    intervals = []
    for place, start, end, label in spans:
        until = max(length, second(start) + 1) if end is None else second(end)
        if until > MAX_SECONDS:
            raise InputError(f"{table.path}: {place} is past the limit of 100 hours")
        intervals.append(Interval(place, second(start), until, label))
    return intervals, clock


def _require_seconds(
    table: LabelTable, video: str, spans: list[Span], stop: Time, videos: Videos
) -> None:
    """Refuse whole numbers that run so far past the recording's end that they are no seconds."""
    times = [time for span in spans for time in (span.start, span.end or 0)]
    if table.noun != "column" or any(time % 1 for time in times) or not videos.path(video):
        return
    if videos.file(video) and stop < 5 * (videos.rough_seconds(video) or math.inf):
        return
    seconds = videos.last_number(video) + 1
    if stop < 5 * seconds:
        return
    if stop > 300 * seconds:
        cure = "if these are milliseconds, name the columns start_ms and end_ms"
    elif not any(time % 60 for time in times):
        cure = f"if a spreadsheet took mm:ss for hours and minutes, write h:mm:ss; {AS_FRAMES}"
    else:
        cure = AS_FRAMES
    raise InputError(
        f"{table.path}: the labels of {video} run to {stop} s, {float(stop / seconds):.0f} times "
        f"past the end of its {seconds} s; {cure}"
    )


def _frame_timing(
    table: LabelTable, video: str, first: int, stop: int, videos: Videos
) -> tuple[Callable[[Time], int], Clock]:
    """Return what gives a frame's first whole second, and how image files are numbered."""
    are_images, file = table.unit == "images", videos.file(video)
    origin = 1 if are_images and first == 1 else 0

    def by_clock(rate: Fraction) -> tuple[Callable[[Time], int], Clock]:
        clock = Clock(rate, origin)
        has_files = are_images or (videos.path(video) and not file)
        return lambda n: int(clock.sample(np.array(n))), clock if has_files else Clock()

    if videos.stated_fps() or (not file and (are_images or videos.path(video))):
        return by_clock(videos.stated_fps() or Fraction(1))
    if not file:
        raise InputError(
            f"{table.path}: counts frames, and {video} has no recording here to time them by. Add "
            "it, or set data.format_options.fps"
        )
    timeline = videos.timeline(file)
    seconds, count = len(timeline.shown), timeline.count
    fits_seconds = count > 2 * seconds and seconds / 2 <= stop - origin <= seconds + 2
    if are_images and fits_seconds:
        return by_clock(Fraction(1))
    # The last frame's number may be one too high, from counting the end or from 1.
    is_short = are_images and stop < count - 2 * count / seconds
    if fits_seconds or is_short or stop > count + 2:
        raise InputError(
            f"{table.path}: the labels of {video} end at frame {stop - 1}, but it has {count} "
            f"frames in {seconds} s. Set data.format_options.fps to the rate that they "
            "count at, such as 1"
        )
    shift = 1 if first == 1 and stop == count + 1 else 0
    return lambda n: timeline.second(int(n) - shift), Clock()


def notice_brief(dataset: Dataset, tracks: list[Track]) -> None:
    brief: dict[Path, list[str]] = defaultdict(list)
    for track in tracks:
        brief[track.path] += [i.place for i in track.intervals if i.first == i.stop and i.label]
    for path, places in brief.items():
        if places:
            listed = some(dict.fromkeys(places))
            dataset.warn(f"{path}: these cover no whole second, so they label no sample: {listed}")
