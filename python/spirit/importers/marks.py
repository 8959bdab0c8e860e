"""Labels without an end: starts, starts and stops, samples, or a label's first and last frames."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import median_low

from spirit.data.labels.tracks import Interval
from spirit.data.records import Dataset
from spirit.errors import InputError, some
from spirit.importers.answers import Marks, setting
from spirit.importers.label_file import NO_END, Edge, LabelFile

# Samples are regular if this share of them is followed by the next at the usual distance.
REGULAR_SHARE = 0.8
START_WORDS = ("start", "starts", "started", "begin", "begins", "onset")
STOP_WORDS = ("stop", "stops", "stopped", "end", "ends", "ended", "offset", "finish", "finished")
_WORD = "|".join(START_WORDS + STOP_WORDS)
# "dissection start", "dissection_end", "dissection (stop)", and "end of dissection".
_EDGE_IN_NAME = (
    re.compile(rf"(?P<name>.+?)[\W_]+(?P<word>{_WORD})\W*"),
    re.compile(rf"(?P<word>{_WORD})[\W_]+(?:of )?(?P<name>.+)"),
)
# "end", "End.", "end of the operation" and "surgery finished".
_STOP = "|".join(STOP_WORDS)
_WHOLE = "(?:the )?(?:operation|op|surgery|procedure|case|video|recording)"
_END_OF_ALL = re.compile(
    rf"\W*(?:the |{_WHOLE}[\W_]+)?(?:{_STOP})(?:[\W_]+(?:of[ _])?{_WHOLE})?\W*"
)
_MEANINGS = {
    "starts": "each lasts until the next",
    "samples": "each says what its own frame shows",
    "ends": "they are the first and the last frame of each label",
}


def meaning(file: LabelFile, video: str, cells: Sequence[Interval], is_exclusive: bool) -> Marks:
    """Tell what one video's marks are, or ask.

    Regular ones that repeat their labels are samples. Phases that are never repeated are starts.
    """
    labels = defaultdict(set)
    for cell in cells:
        if cell.end == NO_END:
            labels[cell.start].add(cell.name)
    times = sorted(labels)
    repeats = any(labels[a] == labels[b] for a, b in itertools.pairwise(times))
    step = regular_step(times)
    if step and (repeats or step <= file.step):
        return "samples"
    if is_exclusive and not repeats:
        return "starts"
    answers = (f"{setting('marks', name)} if {text}" for name, text in _MEANINGS.items())
    raise InputError(
        f"{file.path}: the labels of {video} have no ends. Give {', or '.join(answers)}"
    )


def regular_step(times: Sequence[float]) -> float | None:
    """Return the distance between ascending times, if nearly all have the same."""
    steps = [round(b - a, 9) for a, b in itertools.pairwise(times)]
    if not steps:
        return None
    step = median_low(steps)
    usual = sum(abs(other - step) <= step / 2 for other in steps)
    return step if usual >= REGULAR_SHARE * len(steps) else None


def with_ends(
    dataset: Dataset, file: LabelFile, video: str, intervals: Sequence[Interval], kind: Marks
) -> list[Interval]:
    """Give each mark its end. Intervals that have one stay as they are."""
    closed = [interval for interval in intervals if interval.end != NO_END]
    marks = sorted(interval for interval in intervals if interval.end == NO_END)
    if not marks:
        return closed
    if kind == "ends":
        return closed + _from_both_ends(file, marks)
    times = sorted({mark.start for mark in marks})
    if kind == "starts":
        last = file.shown.get(video, (0, math.inf))[1]
        ends = dict(zip(times, [*times[1:], max(last, times[-1])], strict=True))
        marks = _without_stops(dataset, file, marks)
    else:
        # An image stands for itself alone.
        step = file.step if file.unit == "images" else regular_step(times) or file.step
        ends = {
            time: following if following - time <= 1.5 * step else round(time + step, 9)
            for time, following in itertools.pairwise([*times, math.inf])
        }
    return closed + [mark._replace(end=ends[mark.start]) for mark in marks]


def _without_stops(dataset: Dataset, file: LabelFile, marks: list[Interval]) -> list[Interval]:
    """A row that says "stop", or "end of" the operation or the label before, starts no label."""
    starts = []
    for before, mark in itertools.pairwise([Interval(0, 0), *marks]):
        if not _END_OF_ALL.fullmatch(mark.name) and _edge_in(mark.name) != (before.name, "stop"):
            starts.append(mark)
        elif mark.name.rstrip(".") != "end" or mark is not marks[-1]:
            dataset.warn(
                f"{file.path}: {mark.place} says {mark.name!r}, so it ends the label before it and "
                "starts none. If that is the name of a class, give each row an end"
            )
    return starts


def _from_both_ends(file: LabelFile, marks: Sequence[Interval]) -> list[Interval]:
    intervals = []
    running: dict[str, Interval] = {}
    step = 0 if file.unit == "seconds" else file.step
    for mark in marks:
        if mark.name in running:
            intervals.append(running.pop(mark.name)._replace(end=mark.start + step))
        elif mark.name:
            running[mark.name] = mark
    if running:
        mark = next(iter(running.values()))
        raise InputError(f"{file.path}: {mark.place} starts a label that no later one ends")
    return intervals


@lru_cache(maxsize=1 << 12)
def _edge_in(name: str) -> tuple[str, Edge]:
    """Split "dissection stop" into the class and what the row does to it."""
    for pattern in _EDGE_IN_NAME:
        if match := pattern.fullmatch(name):
            return match["name"], "stop" if match["word"] in STOP_WORDS else "start"
    return name, "start"


def name_their_edges(intervals: Sequence[Interval]) -> bool:
    """Whether most marks come as pairs, such as "dissection start" and "dissection stop"."""
    names = [mark.name for mark in sorted(intervals) if mark.end == NO_END]
    edges = [_edge_in(name) for name in names]
    started = {name for name, edge in edges if edge == "start"}
    stopped = {name for name, edge in edges if edge == "stop"}
    in_pairs = sum(name in started and name in stopped for name, _ in edges)
    # Samples of a class that merely has such a name come several times in a row.
    repeats = sum(one == other for one, other in itertools.pairwise(names))
    return in_pairs > len(names) / 2 and repeats < len(names) / 4


def from_starts_and_stops(
    dataset: Dataset, file: LabelFile, intervals: Sequence[Interval]
) -> list[Interval]:
    """Pair the rows that say that they start a label with those that say that they stop it."""
    paired = []
    marks: dict[float, list[tuple[Interval, Edge]]] = defaultdict(list)
    points: dict[str, None] = {}
    for interval in intervals:
        name, edge = _edge_in(interval.name)
        if file.edges:
            name, edge = interval.name, file.edges[interval.place]
        if edge == "point":
            points[name] = None
        elif interval.end == NO_END:
            marks[interval.start].append((interval._replace(name=name), edge))
        elif edge == "start":
            paired.append(interval)
    running: dict[str, Interval] = {}
    # A label's last frame belongs to it.
    step = 0 if file.unit == "seconds" else file.step
    for time in sorted(marks):
        # What was running stops before anything starts at the same time.
        stoppable = {"", *running}
        in_order = sorted(
            marks[time], key=lambda m: not (m[1] == "stop" and m[0].name in stoppable)
        )
        for mark, edge in in_order:
            # A stop need not name its label if only one is running.
            name = next(iter(running)) if not mark.name and len(running) == 1 else mark.name
            if edge == "start" and name and name not in running:
                running[name] = mark
            elif edge == "stop" and name in running:
                paired.append(running.pop(name)._replace(end=time + step))
            else:
                state = "is running already" if name in running else "is not running"
                raise InputError(
                    f"{file.path}: {mark.place} {edge}s {name!r}, which {state}. Give each start "
                    "one stop, or write a table with the header video,start,end,phase"
                )
    if running:
        mark = next(iter(running.values()))
        raise InputError(
            f"{file.path}: {mark.place} starts {mark.name!r}, and no row stops it. Add that row, "
            "or write a table with the header video,start,end,phase"
        )
    if points:
        dataset.warn(f"{file.path}: point events last no time, and are left out: {some(points)}")
    return paired
