"""Features that the user already has, in place of recordings: `<video>.npy` or `<video>.npz`."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from spirit.data.features.origins import Encoder, read_origin
from spirit.data.labels.clock import Seconds, samples_at, seconds_of
from spirit.data.labels.run_lengths import runs
from spirit.data.labels.tracks import SLACK
from spirit.data.records import MAX_SECONDS, Video
from spirit.data.sources.joined import Source
from spirit.errors import InputError, some
from spirit.storage.files import check_format

# Of the files that `spirit features` writes.
FORMAT, VERSION = "spirit-features", 2
# A row that comes more slowly than the samples stands for at most this many of its usual steps.
SPARSE_REACH = 2
Rows = NDArray[np.float32]


def is_features(path: Source) -> bool:
    return isinstance(path, Path) and path.suffix.lower() in (".npy", ".npz")


def feature_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if is_features(path))


def load_table(path: Path) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return a file's table, either way round, and its rows' seconds if it has them."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            arrays = {"features": stored}
        else:
            with stored:
                arrays = dict(stored)
    except (ValueError, EOFError, BadZipFile, zlib.error):
        raise InputError(
            f"{path}: is damaged, or holds pickled objects, which are never loaded. Save an array "
            "of numbers with np.save or np.savez"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    seconds = arrays.pop("seconds", None)
    if "features" not in arrays and len(arrays) != 1:
        raise InputError(f"{path}: holds {some(arrays)}; name the one to read `features`")
    table = np.asarray(arrays.get("features", next(iter(arrays.values()))))
    if str(arrays.get("format")) == FORMAT:
        check_format(path, {"format": FORMAT, "version": int(arrays["version"])}, FORMAT, VERSION)
        # A sequence model reads the mean of a frame's tokens.
        table = table.mean(axis=1) if table.ndim == 3 else table
    table = table.squeeze() if table.ndim > 2 else table
    if table.ndim != 2 or not table.size or table.dtype.kind not in "fiub":
        found = f"{table.dtype} {list(table.shape)}"
        raise InputError(f"{path}: holds {found}, and not numbers of shape [rows, width]")
    return table, seconds


@dataclass(frozen=True)
class FeatureForm:
    """How a dataset's files are laid out. A model stores it, to read other videos' files.

    Attributes:
        transposed: They were saved as [D, N]. This only decides for a square one.
        fps: Rows per second, in a file without `seconds`.
        encoder: What made the files, if they are from `spirit features` and say so.
    """

    width: int
    transposed: bool
    fps: int | float
    label_fps: int
    encoder: Encoder | None = None

    def read(self, path: Path) -> tuple[Seconds, Rows]:
        """Return the times to predict, and the latest row at each [N, D]."""
        return self._sampled(path, *self.timed_rows(path))

    def labelled(self, video: Video) -> tuple[Video, Seconds, Rows]:
        """Return a video with the labels that have a row, the times to predict, and their rows."""
        assert isinstance(video.file, Path)
        return self.fitted(video, *self.timed_rows(video.file))

    def fitted(
        self, video: Video, table: NDArray[Any], times: NDArray[np.float64]
    ) -> tuple[Video, Seconds, Rows]:
        """Return what `labelled` does, from a table and times that `timed_rows` has read."""
        assert isinstance(video.file, Path)
        seconds, rows = self._sampled(video.file, table, times)
        last, period = float(seconds[-1]), 1 / self.label_fps
        # Rows that start late, or far apart, may end as early. The rounding of an end is allowed.
        allowed_shortfall = max(times[0], np.diff(times).max(initial=0) - period, period) + SLACK
        fitted = video.at_rate(self.label_fps).ending_at(last)
        beyond = fitted.seconds[fitted.seconds > last]
        if len(beyond) and beyond[-1] - last > allowed_shortfall:
            raise InputError(describe_mismatch(video, self, times))
        if len(beyond) == 1 and beyond[0] - last <= period + SLACK:
            # The last row stands for one more label.
            seconds, rows = np.append(seconds, beyond), np.vstack([rows, rows[-1]])
        return _within_samples(fitted, seconds), seconds, rows

    def timed_rows(self, path: Path) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return a file's table as [N, D], and the second of each row."""
        table, times = load_table(path)
        origin = read_origin(path)
        if origin and self.encoder and origin.encoder.id != self.encoder.id:
            raise InputError(
                f"{path}: was made by {origin.encoder}, but the features that the model learns "
                f"from were made by {self.encoder}, so their numbers mean other things. Write "
                "them all with `spirit features` from one run"
            )
        if self.width not in table.shape:
            raise InputError(
                f"{path}: has the shape {list(table.shape)}, where {self.width} features in a row "
                "are expected"
            )
        if table.shape[0] == self.width and (self.transposed or table.shape[1] != self.width):
            table = table.T
        if times is None:
            times = np.arange(len(table)) / self.fps
        is_list = times.shape == (len(table),) and times.dtype.kind in "fiu"
        if not (is_list and (times[1:] > times[:-1]).all() and np.isfinite(times).all()):
            raise InputError(
                f"{path}: its `seconds` must have a time for each of its {len(table)} rows, in "
                "ascending order"
            )
        if times[-1] > MAX_SECONDS:
            raise InputError(f"{path}: its rows would last over {MAX_SECONDS // 3600} hours")
        return table, times.astype(np.float64)

    def _sampled(
        self, path: Path, table: NDArray[Any], times: NDArray[np.float64]
    ) -> tuple[Seconds, Rows]:
        """Give each sample the latest row. A sample in a gap between the rows is left out."""
        period, step = 1 / self.label_fps, usual_step(times)
        # Rows that come more slowly than the samples stand for several, and may come unevenly.
        is_sparse = step > period + SLACK
        reach = SPARSE_REACH * step if is_sparse else period
        end = times[-1] + step - 2 * SLACK if is_sparse else times[-1]
        count = math.floor((end + SLACK) * self.label_fps) + 1
        seconds = seconds_of(np.arange(count), self.label_fps)
        # The first row is often timed at the centre of a window, and also stands for its start.
        latest = np.maximum(np.searchsorted(times, seconds + SLACK, "right") - 1, 0)
        has_row = np.abs(seconds - times[latest]) < reach - SLACK
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(table[latest[has_row]], np.float32)
        bad = latest[has_row][~np.isfinite(rows).all(axis=1)]
        if len(bad):
            raise InputError(f"{path}: has NaN or infinite values, in row {some(np.unique(bad))}")
        if not len(rows):
            raise InputError(f"{path}: has no row at a time that is predicted")
        return seconds[has_row], rows


def usual_step(times: NDArray[np.float64]) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 0


def _within_samples(video: Video, seconds: Seconds) -> Video:
    """Leave out the labels of the time that has no features."""
    if np.isin(video.seconds, seconds).all():
        return video
    fps = video.label_fps or 1
    samples = samples_at(seconds, fps)
    first, stop = runs(samples - np.arange(len(samples)))
    covered = list(zip(samples[first] / fps, (samples[stop - 1] + 1) / fps, strict=True))
    return replace(video, tracks={name: t.inside(covered) for name, t in video.tracks.items()})


def describe_mismatch(video: Video, form: FeatureForm, times: NDArray[np.float64]) -> str:
    """Say that a file's rows and its labels differ in length, and what would make them agree."""
    assert isinstance(video.file, Path)
    labelled = last_labelled_second(video)
    if load_table(video.file)[1] is not None:
        return (
            f"{video.file}: its `seconds` run from {times[0]:.6g} to {times[-1]:.6g}, but the "
            f"labels of {video.id} end at {labelled:.10g} s. Both must count the video's seconds"
        )
    fitting = f"; {len(times) / labelled:.4g} a second would fit" if labelled else ""
    return (
        f"{video.file}: its rows fill {len(times) / form.fps:.6g} s, and the labels of {video.id} "
        f"{labelled:.10g} s. Rows are taken as {form.fps:.6g} a second{fitting}. Give their rate "
        "in data.fps, or save each row's time as `seconds` beside `features` in an .npz"
    )


def last_labelled_second(video: Video) -> float:
    return max(track.last_second for track in video.tracks.values())
