"""One person's or model's labels for one track of one video, before classes have ids."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from spirit.data.classes import name_key
from spirit.data.stretches import Stretch, gaps, united, within
from spirit.importers.rows import Maker

# A class's name, or a triplet's three. It is empty for time that was looked at.
Label = tuple[str, ...]
# The tracks that have one label at a time.
EXCLUSIVE = ("phase", "step")
# Times that differ by less are taken as one, written with fewer decimals.
TOLERANCE = 0.01


class Span(NamedTuple):
    """A label from `start` up to but not including `end`. `place` is its row in its file."""

    place: str
    start: float
    end: float
    label: Label
    maker: Maker = "person"

    @property
    def key(self) -> str:
        return name_key(",".join(self.label))


@dataclass(frozen=True)
class Labelling:
    """Its spans are in seconds, and what none of them covers is unknown."""

    path: Path
    sheet: str
    annotator: str
    video: str
    track: str
    spans: list[Span]
    is_review: bool = False

    @property
    def origin(self) -> tuple[Path, str, str]:
        return self.path, self.sheet, self.annotator


def covered(spans: Iterable[Span]) -> list[Stretch]:
    return united((span.start, span.end) for span in spans)


def inside(spans: Iterable[Span], stretches: Sequence[Stretch]) -> list[Span]:
    """Return the pieces of these spans that lie in these stretches."""
    return [
        span._replace(start=start, end=end)
        for span in spans
        for start, end in within(span.start, span.end, stretches)
    ]


def outside(spans: Iterable[Span], stretches: Sequence[Stretch]) -> list[Span]:
    return inside(spans, gaps(stretches)) if stretches else list(spans)


def by_class(spans: Iterable[Span]) -> dict[str, list[Span]]:
    classes = defaultdict(list)
    for span in spans:
        if span.label:
            classes[span.key].append(span)
    return classes


def agree(these: Iterable[Span], those: Iterable[Span]) -> bool:
    """Whether both give each class the same time, however they cut it into rows."""

    def edges(spans: Iterable[Span]) -> list[tuple[str, float]]:
        classes = by_class(spans).items()
        return sorted((key, edge) for key, own in classes for s in covered(own) for edge in s)

    first, second = edges(these), edges(those)
    return len(first) == len(second) and all(
        a == b and abs(x - y) <= TOLERANCE for (a, x), (b, y) in zip(first, second, strict=True)
    )
