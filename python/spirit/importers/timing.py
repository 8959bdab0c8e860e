"""From a file's own unit to seconds, and how a folder's files are numbered."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from spirit.data.checks.rates import RATES
from spirit.data.labels.clock import Clock
from spirit.data.labels.tracks import Interval
from spirit.data.records import END_SLACK, MAX_SECONDS, Dataset
from spirit.errors import InputError
from spirit.importers.answers import setting
from spirit.importers.label_file import NO_END, LabelFile
from spirit.importers.spreadsheets.times import AS_FRAMES
from spirit.importers.videos import Videos

FIRST_FRAME = "format_options.first_frame"
# A folder with this many files for each labelled second may hold every frame of a video.
_VIDEO_RATES = (5, 10, 12.5, 15, 20, 24, 25, 30, 50, 60)
# Nobody times a shorter recording in minutes.
_LONG_SECONDS = 300


@dataclass
class Timing:
    """Times labels, and keeps the numbering of each video whose frames or images have numbers."""

    dataset: Dataset
    videos: Videos
    clocks: dict[str, Clock] = field(default_factory=dict)

    def first_frame(self, file: LabelFile) -> int:
        """Return the number that a file gives a video's first frame: 1 if that is its lowest."""
        if file.unit == "seconds" or file.first_frame is not None or not file.tiers:
            return file.first_frame or 0
        if self.videos.answers.first_frame is not None:
            return self.videos.answers.first_frame
        first = 1 if file.first_start == 1 else 0
        self.dataset.settled[FIRST_FRAME].add(first)
        return first

    def in_seconds(
        self, file: LabelFile, video: str, intervals: list[Interval], first_frame: int
    ) -> list[Interval]:
        """Convert intervals. A label that has no end lasts until the recording does."""
        stop = max(i.start + 1 if i.end == NO_END else i.end for i in intervals)
        if file.unit == "seconds":
            self._require_seconds(file, video, intervals, stop)
        else:
            second = self._frame_times(file, video, first_frame, stop)
            intervals = [
                interval._replace(
                    start=second(interval.start),
                    end=NO_END if interval.end == NO_END else second(interval.end),
                )
                for interval in intervals
            ]
        for interval in intervals:
            if _last_time(interval) > MAX_SECONDS:
                raise InputError(f"{file.path}: {interval.place} is past the limit of 100 hours")
        return [self._closed(file, video, interval) for interval in intervals]

    def _closed(self, file: LabelFile, video: str, interval: Interval) -> Interval:
        if interval.end != NO_END or not interval.name:
            return interval
        if not self.videos.path(video):
            raise InputError(
                f"{file.path}: {interval.place} lasts until the end of {video}, which has no "
                "recording here. Add the recording, or a last row with the label `end`"
            )
        if recording := self.videos.file(video):
            end = self.videos.frame_times(recording)[-1]
        else:
            clock = self.numbering(video, interval.start) or Clock()
            end = (self.videos.file_numbers(video)[-1] + 1 - clock.origin) / clock.rate
        # A label that starts after the end is kept, so that the check of the recording finds it.
        return interval._replace(end=float(end) if end > interval.start else interval.start + 1)

    def numbering(self, video: str, last: float) -> Clock | None:
        """Return how a video's images are numbered, given the second at which its labels end."""
        numbers = () if video in self.clocks else self.videos.file_numbers(video)
        if not numbers:
            return self.clocks.get(video)
        stated = None if self.videos.file(video) else self.videos.stated_fps()
        rate = stated or Fraction(1)
        self.dataset.settled["format_options.fps"].add(None)
        origin: int | None = self.videos.answers.first_frame
        if origin is None:
            # FFmpeg numbers pictures from 1. Only labels that fit no other way say otherwise.
            origin = 1 if numbers[0] == 1 and last * rate < numbers[-1] + 1 else 0
            self.dataset.settled[FIRST_FRAME].add(origin)
        return Clock(rate, min(origin, numbers[0]))

    def require_no_minutes(self, file: LabelFile) -> None:
        """Ask if the phases would fill their recordings were each time 60 times as long."""
        ends: dict[str, float] = {}
        for (video, _), tiers in file.tiers.items():
            times = [_last_time(interval) for own in tiers.values() for interval in own]
            ends[video] = max([ends.get(video, 0), *times])
        lengths = {}
        for video, end in ends.items():
            if seconds := self.videos.rough_seconds(video):
                fits_as_minutes = seconds / 2 <= 60 * end <= seconds + 60
                if seconds < _LONG_SECONDS or not fits_as_minutes:
                    return
                lengths[video] = seconds
        if lengths:
            video, seconds = next(iter(lengths.items()))
            raise InputError(
                f"{file.path}: read as seconds, the labels of {video} end after {ends[video]:.10g} "
                f"s, but it lasts {seconds / 60:.0f} minutes. Write the unit of its times in the "
                "header, as in `start (hh:mm)`, `start (min)`, `start (mm:ss)` or `start (s)`"
            )

    def require_same_length(self, file: LabelFile, video: str, footage: float) -> None:
        """Refuse a page's labels if they were made on a namesake, or before the video was cut.

        Lengths are compared, and not bytes, since a converted copy keeps its labels.
        """

        def fits(seconds: float) -> bool:
            return abs(seconds - footage) <= END_SLACK

        recording = self.videos.file(video)
        if not (footage and recording) or fits(self.videos.rough_seconds(video) or 0):
            return
        if not fits(seconds := self.videos.frame_times(recording)[-1]):
            raise InputError(
                f"{file.path}: was made on a {video} that lasts {footage:g} s, but the one here "
                f"lasts {seconds:.0f} s. Put the file beside its own recording. If the times do "
                "hold for this one, empty the file's column `footage`"
            )

    def _require_seconds(
        self, file: LabelFile, video: str, intervals: Sequence[Interval], stop: float
    ) -> None:
        """Refuse times that are so far past the recording's end that they count something else."""
        videos = self.videos
        if file.is_review or not videos.path(video):
            return
        if not (recording := videos.file(video)):
            seconds = self._folder_seconds(file, video, stop)
        elif stop < 5 * (videos.rough_seconds(video) or math.inf):
            return
        else:
            seconds = math.ceil(videos.frame_times(recording)[-1])
        if stop < 5 * seconds or file.noun != "column":
            return
        times = [time for i in intervals for time in (i.start, i.end) if time != NO_END]
        if stop > 300 * seconds:
            cure = "if these are milliseconds, name the columns start_ms and end_ms"
        elif not any(time % 60 for time in times):
            cure = f"if a spreadsheet took mm:ss for hours and minutes, write h:mm:ss; {AS_FRAMES}"
        else:
            cure = AS_FRAMES
        raise InputError(
            f"{file.path}: the labels of {video} run to {stop:.10g} s, {stop / seconds:.0f} times "
            f"past the end of its {seconds:.10g} s; {cure}"
        )

    def _folder_seconds(self, file: LabelFile, video: str, stop: float) -> float:
        count = self.videos.file_numbers(video)[-1] + 1
        if stated := self.videos.stated_fps():
            return float(count / stated)
        rate = min(_VIDEO_RATES, key=lambda rate: abs(count / rate - stop))
        if count > 4 * stop and abs(count / rate - stop) <= max(stop / 100, 0.5):
            raise InputError(
                f"{file.path}: the labels of {video} end at {stop:.10g} s, and its files are "
                f"numbered up to {count - 1}. Give {setting('fps', rate)} if they count at that "
                f"rate, or {setting('fps', 1)} if they count seconds"
            )
        return count

    def _frame_times(
        self, file: LabelFile, video: str, first: int, stop: float
    ) -> Callable[[float], float]:
        """Return what gives the second at which a frame appears, from its number."""
        videos, are_images = self.videos, file.unit == "images"
        recording = videos.file(video)
        if stated := videos.stated_fps() or file.rates.get(video):
            return self._at_rate(file, video, first, stated)
        if not recording and (are_images or videos.path(video)):
            return self._at_rate(file, video, first, Fraction(1))
        if not recording:
            raise InputError(
                f"{file.path}: counts frames, and {video} has no recording here to time them by. "
                f"Add the recording, or give their rate, as in {setting('fps', 25)}"
            )
        times = videos.frame_times(recording)
        count, seconds = len(times) - 1, math.ceil(times[-1])
        own_rate, labelled = count / seconds, stop - first
        counts_seconds = own_rate > 2 and seconds / 2 <= labelled <= seconds + 2
        if are_images and counts_seconds:
            self.dataset.settled["format_options.fps"].add(1)
            return self._at_rate(file, video, first, Fraction(1))
        lower_rate = _lower_rate(labelled, seconds, own_rate) if file.marks == "samples" else None
        fits_another_rate = (counts_seconds or lower_rate) and not file.shown
        has_too_few_images = are_images and stop < count - 2 * own_rate
        # The last frame's number may be one too high, from counting the end or from 1.
        runs_past_the_end = stop > count + 2 + file.step
        if fits_another_rate or has_too_few_images or runs_past_the_end:
            rate = lower_rate or 1
            raise InputError(
                f"{file.path}: the labels of {video} end at frame {stop - 1:.0f}, but it has "
                f"{count} frames in {seconds} s. Give the rate that they count at: "
                f"{setting('fps', rate)} for {rate} a second, or "
                f"{setting('fps', f'{count / times[-1]:.5g}')} for its frames"
            )
        self.dataset.settled["format_options.fps"].add(None)
        return lambda number: float(times[min(max(int(number) - first, 0), count)])

    def _at_rate(
        self, file: LabelFile, video: str, first: int, rate: Fraction
    ) -> Callable[[float], float]:
        """Time frames by a constant rate. In a folder, a label goes with the file of its number."""
        videos, are_images = self.videos, file.unit == "images"
        numbers = videos.file_numbers(video) if are_images or not videos.file(video) else ()
        origin = min([first, *numbers[:1]])
        if numbers or are_images:
            counts_from_1 = numbers[:1] == (1,) and videos.answers.first_frame != 0
            self.clocks[video] = Clock(rate, 1 if counts_from_1 else origin)
            if counts_from_1 and file.first_start > 0:
                origin = 1
        return lambda number: max(number - origin, 0) * rate.denominator / rate.numerator


def _last_time(interval: Interval) -> float:
    return interval.start if interval.end == NO_END else interval.end


def _lower_rate(rows: float, seconds: int, own_rate: float) -> int | None:
    """Return the rate below a video's own at which this many rows would end with the video."""
    for rate in RATES:
        matches_duration = abs(rows - rate * seconds) <= rate
        below_native_rate = rate < own_rate / 1.5
        if matches_duration and below_native_rate:
            return rate
    return None
