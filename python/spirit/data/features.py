"""Features that the user already has, in place of recordings: `<video>.npy` or `<video>.npz`."""

from __future__ import annotations

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from spirit.data.classes import name_key
from spirit.data.clock import Seconds, seconds_of
from spirit.data.joined import Source
from spirit.data.records import MAX_SECONDS, Dataset, Video
from spirit.data.sampling import fit_labels
from spirit.data.tracks import SLACK
from spirit.errors import InputError, first_line, some
from spirit.storage.files import check_format

# Of the files that `spirit features` writes.
FORMAT, VERSION = "spirit-features", 1
# Rows that outlast their labels by this factor are at another rate: in all videos, or in any one.
ALL_TOO_LONG, ONE_TOO_LONG = 1.1, 1.9
Rows = NDArray[np.float32]


def is_features(path: Source) -> bool:
    return isinstance(path, Path) and path.suffix.lower() in (".npy", ".npz")


def feature_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if is_features(path))


def _load(path: Path) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return a file's table, either way round, and its rows' seconds if it has them."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            arrays = {"features": stored}
        else:
            with stored:
                arrays = dict(stored)
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        is_pickle = "pickle" in str(error).lower() or "objects" in str(error)
        cause = "pickled objects are never loaded" if is_pickle else first_line(error)
        raise InputError(f"{path}: is not an array of numbers from np.save ({cause})") from None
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
    """How a dataset's files are laid out. A model keeps it, to read other videos' files.

    Attributes:
        transposed: They were saved as [D, N]. This only decides for a square one.
        fps: Rows per second, in a file without `seconds`.
    """

    width: int
    transposed: bool
    fps: int
    label_fps: int

    def read(self, path: Path) -> tuple[Seconds, Rows]:
        """Return the times to predict, and the latest row at each [N, D]."""
        table, times = _load(path)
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
        if not (is_list and (times[1:] > times[:-1]).all() and times[0] >= 0):
            raise InputError(f"{path}: its `seconds` must ascend from 0, with one for each row")
        if times[-1] > MAX_SECONDS:
            raise InputError(f"{path}: its rows would last over {MAX_SECONDS // 3600} hours")
        count = math.floor((times[-1] + SLACK) * self.label_fps) + 1
        seconds = seconds_of(np.arange(count), self.label_fps)
        latest = np.searchsorted(times, seconds + SLACK, "right") - 1
        is_new = np.diff(latest, prepend=-1) > 0
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(table[latest[is_new]], np.float32)
        if len(bad := latest[is_new][~np.isfinite(rows).all(axis=1)]):
            raise InputError(f"{path}: has NaN or infinite values, in row {some(bad)}")
        if not len(rows):
            raise InputError(f"{path}: has no row at a time that is predicted")
        return seconds[is_new], rows

    def labelled(self, video: Video) -> tuple[Video, Seconds, Rows]:
        """Meet a video's labels and its rows. The last row may stand for one more label."""
        assert isinstance(video.file, Path)
        seconds, rows = self.read(video.file)
        fitted = video.ending_at(float(seconds[-1]))
        beyond = fitted.seconds[fitted.seconds > seconds[-1]]
        if len(beyond) == 1 and round((beyond[0] - seconds[-1]) * self.label_fps) == 1:
            seconds, rows = np.append(seconds, beyond), np.vstack([rows, rows[-1]])
        try:
            return fit_labels(video, seconds, self.fps), seconds, rows
        except InputError:
            raise InputError(_misfit(video, self, seconds)) from None


def _misfit(video: Video, form: FeatureForm, seconds: Seconds) -> str:
    span = video.seconds[-1] + 1 / form.label_fps
    return (
        f"{video.file}: its rows fill {len(seconds) / form.label_fps:.10g} s, and the labels of "
        f"{video.id} {span:.10g} s. Rows are taken as {form.fps} a second: give their rate in "
        "data.fps, or save each row's time as `seconds` beside `features` in an .npz"
    )


def attach_features(dataset: Dataset, folder: Path, fps: int, label_fps: int) -> FeatureForm:
    """Give each video its file, and add an error for each that does not fit its labels."""
    if not (found := feature_files(folder)):
        raise InputError(f"{folder}: is no folder of .npy or .npz files, as data.features names")
    # A reader takes arrays among the labels for labels that it cannot read.
    leads = tuple(f"{path}: " for path in found)
    dataset.problems = [
        p for p in dataset.problems if p.is_error or not p.message.startswith(leads)
    ]
    named = defaultdict(list)
    for path in found:
        named[name_key(path.stem)].append(path)
    shapes, timed = {}, set()
    for id, video in dataset.videos.items():
        with dataset.collecting(id):
            if len(files := named[name_key(id)]) != 1:
                fault = f"could be any of {some(files)}" if files else f"lacks {id}.npy or {id}.npz"
                raise InputError(f"{folder}: {fault}")
            dataset.videos[id] = replace(video, file=files[0])
            table, seconds = _load(files[0])
            shapes[id] = table.shape
            timed |= set() if seconds is None else {id}
    if not shapes:
        dataset.require_videos(dataset.ids)
        raise InputError(f"{dataset.root}: holds no labels")
    form, longer = _form_of(dataset, shapes, fps, label_fps), {}
    for id in shapes:
        with dataset.collecting(id):
            video, seconds, _ = form.labelled(dataset.videos[id])
            if id not in timed and len(video.seconds):
                # With two seconds' grace, since ends are rounded.
                factor = seconds[-1] / (_last_stated(dataset.videos[id]) + 2)
                longer[id] = factor, _misfit(dataset.videos[id], form, seconds)
    all_too_long = all(factor > ALL_TOO_LONG for factor, _ in longer.values())
    for id, (factor, message) in longer.items():
        is_open = any(np.isinf(track.ends).any() for track in dataset.videos[id].tracks.values())
        if factor > ONE_TOO_LONG or (all_too_long and not is_open):
            dataset.error(message, id)
    return form


def _last_stated(video: Video) -> float:
    return max(track.last_second for track in video.tracks.values())


def _form_of(
    dataset: Dataset, shapes: Mapping[str, tuple[int, ...]], fps: int, label_fps: int
) -> FeatureForm:
    """The width is the size that most files share. Of two such, the other fits the labels."""
    shared = Counter(size for shape in shapes.values() for size in set(shape))
    lengths = [_last_stated(dataset.videos[id]) * fps for id in shapes]
    width = max(shared, key=lambda size: (shared[size], min(abs(size - n) for n in lengths)))
    first = sum((shape[0] == width) - (shape[1] == width) for shape in shapes.values())
    return FeatureForm(width, first > 0, fps, label_fps)
