"""From a table's own unit to seconds, and how a folder's files are numbered."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from spirit.data.clock import Clock
from spirit.data.rates import RATES
from spirit.data.records import MAX_SECONDS, Dataset
from spirit.errors import InputError
from spirit.importers.answers import setting
from spirit.importers.rows import LabelTable
from spirit.importers.spans import Span
from spirit.importers.times import AS_FRAMES
from spirit.importers.videos import Videos

FIRST_FRAME = "format_options.first_frame"
# A folder with this many files for each labelled second may hold every frame of a video.
_VIDEO_RATES = (5, 10, 12.5, 15, 20, 24, 25, 30, 50, 60)


@dataclass
class Timing:
    """Times labels, and keeps the numbering of each video whose frames or images have numbers."""

    dataset: Dataset
    videos: Videos
    clocks: dict[str, Clock] = field(default_factory=dict)

    def first_frame(self, table: LabelTable) -> int:
        """Return the number that a table gives a video's first frame: 1 if that is its lowest."""
        if table.unit == "seconds" or table.first_frame is not None:
            return table.first_frame or 0
        if (given := self.videos.answers.first_frame) is not None:
            return given
        first = int(min(row.start for row in table.rows) == 1)
        self.dataset.settled[FIRST_FRAME].add(first)
        return first

    def in_seconds(
        self, table: LabelTable, video: str, spans: list[Span], first: int
    ) -> list[Span]:
        """Convert spans. A label that has no end lasts until the recording does."""
        stop = max(span.start + 1 if span.end == math.inf else span.end for span in spans)
        if table.unit == "seconds":
            self._require_seconds(table, video, spans, stop)
        else:
            second = self._frame_times(table, video, first, stop)
            spans = [
                span._replace(
                    start=second(span.start),
                    end=span.end if span.end == math.inf else second(span.end),
                )
                for span in spans
            ]
        for span in spans:
            if max(span.start, span.end if span.end < math.inf else 0) > MAX_SECONDS:
                raise InputError(f"{table.path}: {span.place} is past the limit of 100 hours")
        return [self._closed(table, video, span) for span in spans]

    def _closed(self, table: LabelTable, video: str, span: Span) -> Span:
        if span.end < math.inf or not span.label:
            return span
        if not self.videos.path(video):
            raise InputError(
                f"{table.path}: {span.place} lasts until the end of {video}, which has no "
                "recording here. Add it, or a last row with the label `end`"
            )
        if file := self.videos.file(video):
            end = self.videos.frame_times(file)[-1]
        else:
            clock = self.numbering(video, span.start) or Clock()
            end = (self.videos.file_numbers(video)[-1] + 1 - clock.origin) / clock.rate
        # A label that starts after the end is kept, so that the check of the recording finds it.
        return span._replace(end=float(end) if end > span.start else span.start + 1)

    def numbering(self, video: str, last: float) -> Clock | None:
        """Return how a video's images are numbered, given the second at which its labels end."""
        if video in self.clocks or not (numbers := self.videos.file_numbers(video)):
            return self.clocks.get(video)
        origin: int | None = self.videos.answers.first_frame
        rate = (not self.videos.file(video) and self.videos.stated_fps()) or Fraction(1)
        self.dataset.settled["format_options.fps"].add(None)
        if origin is None:
            # FFmpeg numbers pictures from 1. Only labels that fit no other way say otherwise.
            origin = int(numbers[0] == 1 and last * rate < numbers[-1] + 1)
            self.dataset.settled[FIRST_FRAME].add(origin)
        return Clock(rate, min(origin, numbers[0]))

    def _require_seconds(
        self, table: LabelTable, video: str, spans: Sequence[Span], stop: float
    ) -> None:
        """Refuse times that are so far from the recording's length that they count otherwise."""
        videos = self.videos
        if table.is_review or not videos.path(video):
            return
        if not (file := videos.file(video)):
            seconds = self._folder_seconds(table, video, stop)
        elif stop < 5 * (videos.rough_seconds(video) or math.inf):
            return
        else:
            seconds = math.ceil(videos.frame_times(file)[-1])
        if stop < 5 * seconds or table.noun != "column":
            return
        times = [time for span in spans for time in (span.start, span.end) if time < math.inf]
        if stop > 300 * seconds:
            cure = "if these are milliseconds, name the columns start_ms and end_ms"
        elif not any(time % 60 for time in times):
            cure = f"if a spreadsheet took mm:ss for hours and minutes, write h:mm:ss; {AS_FRAMES}"
        else:
            cure = AS_FRAMES
        raise InputError(
            f"{table.path}: the labels of {video} run to {stop:.10g} s, {stop / seconds:.0f} times "
            f"past the end of its {seconds:.10g} s; {cure}"
        )

    def _folder_seconds(self, table: LabelTable, video: str, stop: float) -> float:
        count = self.videos.file_numbers(video)[-1] + 1
        if stated := self.videos.stated_fps():
            return float(count / stated)
        rate = min(_VIDEO_RATES, key=lambda rate: abs(count / rate - stop))
        if count > 4 * stop and abs(count / rate - stop) <= max(stop / 100, 0.5):
            raise InputError(
                f"{table.path}: the labels of {video} end at {stop:.10g} s, and its files are "
                f"numbered up to {count - 1}. Give {setting('fps', rate)} if they count at that "
                f"rate, or {setting('fps', 1)} if they count seconds"
            )
        return count

    def _frame_times(
        self, table: LabelTable, video: str, first: int, stop: float
    ) -> Callable[[float], float]:
        """Return what gives the second at which a frame appears, from its number."""
        videos, are_images = self.videos, table.unit == "images"
        file = videos.file(video)

        def by_clock(rate: Fraction) -> Callable[[float], float]:
            # In a folder, a label belongs to the file with its number.
            numbers = () if file and not are_images else videos.file_numbers(video)
            origin = min([first, *numbers[:1]])
            if numbers or are_images:
                counts_from_1 = numbers[:1] == (1,) and videos.answers.first_frame != 0
                self.clocks[video] = Clock(rate, 1 if counts_from_1 else origin)
                if counts_from_1 and min(row.start for row in table.rows) > 0:
                    origin = 1
            return lambda n: max(n - origin, 0) * rate.denominator / rate.numerator

        if videos.stated_fps() or (not file and (are_images or videos.path(video))):
            return by_clock(videos.stated_fps() or Fraction(1))
        if not file:
            raise InputError(
                f"{table.path}: counts frames, and {video} has no recording here to time them by. "
                f"Add it, or give their rate, as in {setting('fps', 25)}"
            )
        times = videos.frame_times(file)
        count, seconds = len(times) - 1, math.ceil(times[-1])
        fits_seconds = count > 2 * seconds and seconds / 2 <= stop - first <= seconds + 2
        if are_images and fits_seconds:
            self.dataset.settled["format_options.fps"].add(1)
            return by_clock(Fraction(1))
        # The last frame's number may be one too high, from counting the end or from 1.
        is_short = are_images and stop < count - 2 * count / seconds
        # Rows that were sampled at a lower rate, such as a model's, end with the video at that.
        lower = (r for r in RATES if abs(stop - first - r * seconds) <= r < count / seconds / 1.5)
        rate = next(lower, None) if table.marks == "samples" else None
        if (
            ((fits_seconds or rate) and not table.shown)
            or is_short
            or stop > count + 2 + table.step
        ):
            raise InputError(
                f"{table.path}: the labels of {video} end at frame {stop - 1:.0f}, but it has "
                f"{count} frames in {seconds} s. Give the rate that they count at: "
                f"{setting('fps', rate or 1)} for {rate or 1} a second, or "
                f"{setting('fps', f'{count / times[-1]:.5g}')} for its frames"
            )
        self.dataset.settled["format_options.fps"].add(None)
        return lambda n: float(times[min(max(int(n) - first, 0), count)])
