"""Why a person should look at a recording's predicted phases, and how urgently."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spirit.data.labels.course import Course
from spirit.data.labels.run_lengths import runs
from spirit.data.records import UNLABELLED
from spirit.errors import some
from spirit.evaluation.predictions.scores import Scores, best_classes, durations
from spirit.evaluation.predictions.spreadsheets import BOM, csv_text, unescaped
from spirit.models.sequence.hmm.strangeness import strangeness
from spirit.storage.files import read_text, write_text

DOUBTS = "doubts.csv"
# A phase is expected if this share of the training videos has it.
EXPECTED = 0.75
# A length is odd beyond this factor, and beyond this many standard deviations of its logarithm.
ODD_FACTOR, ODD_DEVIATIONS = 3, 2.5
# A phase whose mean score is below this is reported.
UNSURE = 0.6


class Reason(NamedTuple):
    """`weight` is from 0 to 1. The samples [start, end) are where to look, if they are any."""

    text: str
    weight: float
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Doubt:
    """`value` runs from 0 to 1. It ranks recordings, and is no probability."""

    value: float
    reasons: Sequence[Reason]

    @property
    def text(self) -> str:
        return "; ".join(reason.text for reason in self.reasons)


def doubt_of(scores: Scores, names: Sequence[str], course: Course | None) -> Doubt:
    """Without the `course` of a model's training videos, only its confidence can be judged."""
    case = _Case(scores, names)
    if not case.segments:
        return Doubt(1, [Reason("unfamiliar pictures: no operation was found", 1)])
    reasons = [*case.unfamiliar(), *case.unsure()]
    if course:
        reasons += [*case.missing(course), *case.odd_order(course), *case.odd_lengths(course)]
    reasons.sort(key=lambda reason: -reason.weight)
    confidence = float(case.confidence[case.phases != UNLABELLED].mean())
    return Doubt(1 - confidence * math.prod(1 - reason.weight for reason in reasons), reasons)


class _Case:
    def __init__(self, scores: Scores, names: Sequence[str]) -> None:
        self.scores, self.names = scores, names
        self.phases, self.confidence = best_classes(scores.values), scores.values.max(axis=1)
        self.starts = scores.samples
        self.lengths = durations(self.starts, scores.label_fps)
        firsts, stops = runs(self.phases)
        ids = self.phases[firsts]
        ends = (self.starts + self.lengths)[stops - 1]
        found = zip(ids.tolist(), self.starts[firsts].tolist(), ends.tolist(), strict=True)
        self.segments = [segment for segment in found if segment[0] != UNLABELLED]

    def clock(self, samples: float) -> str:
        minutes, seconds = divmod(round(samples / self.scores.label_fps), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def longest(self, phase: int) -> tuple[int, int]:
        own = [(start, end) for id, start, end in self.segments if id == phase]
        return max(own, key=lambda times: times[1] - times[0])

    def unfamiliar(self) -> Iterator[Reason]:
        if (strange := float(strangeness(np.array(self.scores.unfamiliarity)))) > 0.25:
            text = "unfamiliar pictures: it may be another kind of operation, or another camera"
            yield Reason(text, 0.7 + 0.3 * strange)
        outside = self.lengths[self.phases == UNLABELLED].sum()
        if (share := outside / self.lengths.sum()) > 0.05:
            text = (
                f"unfamiliar pictures: {self.clock(outside)} at the start or end does not look "
                "like the training operations, and was given no phase"
            )
            yield Reason(text, float(share) / 2)

    def unsure(self) -> Iterator[Reason]:
        shown = sorted({id for id, _, _ in self.segments})
        means = {id: float(self.confidence[self.phases == id].mean()) for id in shown}
        if low := sorted((id for id in shown if means[id] < UNSURE), key=means.__getitem__):
            text = ", ".join(f"{self.names[id]} ({means[id]:.0%})" for id in low[:3])
            more = f" and {len(low) - 3} more" if len(low) > 3 else ""
            # A phase that the chain expects, and no frame shows, looks like this.
            weight = 0.2 + UNSURE - means[low[0]]
            yield Reason(f"low confidence in {text}{more}", weight, *self.longest(low[0]))

    def missing(self, course: Course) -> Iterator[Reason]:
        ranks, shown = course.ranks, {id for id, _, _ in self.segments}
        expected = np.greater_equal(course.shown, EXPECTED * course.videos)
        absent = [id for id in np.argsort(ranks).tolist() if expected[id] and id not in shown]

        def shown_before(phase: int) -> int:
            return sum(ranks[other] < ranks[phase] for other in shown)

        # Those that are missing in a row are one reason.
        for before, group in groupby(absent, shown_before):
            ids = list(group)
            # They would have come before the first phase that usually follows them.
            later = (start for other, start, _ in self.segments if ranks[other] > ranks[ids[0]])
            due, reach = next(later, self.segments[-1][2]), round(course.lengths[ids[0]])
            text = f"missing phase: {some([self.names[id] for id in ids], 3)}"
            if not before:
                text += " (the recording may start late)"
            elif before == len(shown):
                text += " (the recording may end early)"
            where = max(due - reach, 0), min(due + reach, self.segments[-1][2])
            # A step that was left out matters more than a recording that was cut.
            weight = 0.5 if 0 < before < len(shown) else 0.25
            yield Reason(text, 1 - (1 - weight) ** min(len(ids), 3), *where)

    def odd_order(self, course: Course) -> Iterator[Reason]:
        usual, ranks = {(before, after) for before, after, _ in course.changes}, course.ranks
        shown, odd = [id for id, _, _ in self.segments], []
        for before, (after, start, end) in zip(shown, self.segments[1:], strict=False):
            jumps_over = any(ranks[before] < ranks[id] < ranks[after] for id in shown)
            # A jump over phases that are missing altogether is reported as that.
            if (before, after) not in usual and (ranks[after] < ranks[before] or jumps_over):
                text = f"{self.names[after]} after {self.names[before]} at {self.clock(start)}"
                odd.append((text, start, end))
        if odd:
            text, start, end = odd[0]
            if len(odd) == 1:
                yield Reason(f"odd order: {text}", 0.3, start, end)
            else:
                yield Reason(f"odd order: {text}, and {len(odd) - 1} more", 0.4, start, end)

    def odd_lengths(self, course: Course) -> Iterator[Reason]:
        for id in dict.fromkeys(id for id, _, _ in self.segments):
            total, usual = self.lengths[self.phases == id].sum(), course.totals[id]
            limit = max(math.log(ODD_FACTOR), ODD_DEVIATIONS * course.spreads[id])
            if usual and abs(math.log(total / usual)) > limit:
                text = f"{self.names[id]} lasts {self.clock(total)}, usually {self.clock(usual)}"
                yield Reason(f"odd length: {text}", 0.2, *self.longest(id))


def doubt_row(doubt: Doubt) -> tuple[float, str]:
    return round(doubt.value, 3), doubt.text


def read_doubts(path: Path) -> dict[str, tuple[float, str]]:
    """Return each video's doubt and its reasons, from a file that `write_doubts` wrote."""
    _, *rows = csv.reader(io.StringIO(read_text(path)))
    return {unescaped(video): (float(value), text) for video, value, text in rows}


def write_doubts(path: Path, rows: Mapping[str, tuple[float, str]]) -> None:
    """Write each video's `doubt_row`, with the most doubted first."""
    ranked = sorted(rows.items(), key=lambda row: (-row[1][0], row[0]))
    table = [("video", "doubt", "reasons"), *((video, *row) for video, row in ranked)]
    write_text(path, BOM + csv_text(table, quote_all_text=False))
