"""Giving a dataset's videos their files of features, and checking those against the labels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.features.files import (
    FeatureForm,
    describe_mismatch,
    feature_files,
    last_labelled_second,
    load_table,
    usual_step,
)
from spirit.data.features.origins import Encoder, read_origin
from spirit.data.labels.classes import name_key
from spirit.data.labels.tracks import SLACK
from spirit.data.records import Dataset, Video
from spirit.errors import InputError, some

# Rows that outlast their labels by this factor are at another rate: in all videos, or in any one.
ALL_TOO_LONG, ONE_TOO_LONG = 1.1, 1.9
# Lengths that differ by no more than this many seconds are the same, since ends are rounded.
ROUNDING = 2
# Rows and labels are not of the same time if more than this share of the labels has no row.
MAX_MISSING_SHARE = 0.75
Shapes = Mapping[str, tuple[int, ...]]


def attach_features(dataset: Dataset, folder: Path, fps: float, label_fps: int) -> FeatureForm:
    """Give each video its file, and add an error for each that does not fit its labels."""
    shapes, timed = _find_files(dataset, folder)
    if not shapes:
        dataset.require_videos(dataset.ids)
        raise InputError(f"{dataset.root}: holds no labels")
    width, transposed = _layout(dataset, shapes, timed, fps)
    form = FeatureForm(width, transposed, fps, label_fps, _encoder(dataset, shapes))
    times_of = {}
    for id in shapes:
        video = dataset.videos[id]
        assert isinstance(video.file, Path)
        with dataset.collecting(id):
            table, times = form.timed_rows(video.file)
            dataset.videos[id] = _with_rows(dataset, video, form, table, times)
            if len(dataset.videos[id].seconds):
                times_of[id] = video, times
    _refuse_long_rows(dataset, form, times_of, timed)
    return form


def _encoder(dataset: Dataset, shapes: Shapes) -> Encoder | None:
    """Return what made most of the files, if any of them says."""
    files = [dataset.videos[id].file for id in shapes]
    origins = [read_origin(file) for file in files if isinstance(file, Path)]
    counts = Counter(origin.encoder for origin in origins if origin)
    return counts.most_common(1)[0][0] if counts else None


def _find_files(dataset: Dataset, folder: Path) -> tuple[Shapes, dict[str, int]]:
    """Give each video its file. Return their shapes, and how many `seconds` those with any have."""
    if not (found := feature_files(folder)):
        raise InputError(f"{folder}: data.features must be a folder of .npy or .npz files")
    # A reader has named these as files that it does not read.
    files_of_features = {path.absolute() for path in found}
    dataset.problems = [
        problem
        for problem in dataset.problems
        if not (problem.unread and problem.unread.absolute() in files_of_features)
    ]
    named = defaultdict(list)
    for path in found:
        named[name_key(path.stem)].append(path)
    shapes, timed = {}, {}
    for id, video in dataset.videos.items():
        with dataset.collecting(id):
            files = named[name_key(id)]
            if not files:
                raise InputError(f"{folder}: lacks {id}.npy or {id}.npz")
            if len(files) > 1:
                raise InputError(f"{folder}: {id} could be any of {some(files)}; keep one")
            dataset.videos[id] = replace(video, file=files[0])
            table, seconds = load_table(files[0])
            shapes[id] = table.shape
            if seconds is not None:
                timed[id] = seconds.size
    return shapes, timed


def _layout(
    dataset: Dataset, shapes: Shapes, timed: Mapping[str, int], fps: float
) -> tuple[int, bool]:
    """Return the number of features in a row, and whether the files hold [D, N].

    The width is the size that most files share. Where that does not tell, the labels must.
    """
    sharing = Counter(size for shape in shapes.values() for size in set(shape))
    widths = [size for size, count in sharing.items() if count == max(sharing.values())]
    id, shape = next(iter(shapes.items()))

    def could_be_rows(size: int, most_seconds: float) -> bool:
        if id in timed:
            return size == timed[id]
        return last_labelled_second(dataset.videos[id]) - ROUNDING <= size / fps <= most_seconds

    is_in_doubt = False
    if len(widths) > 1 and set(widths) == set(shape):
        labelled = last_labelled_second(dataset.videos[id])
        lengths = [size for size in shape if could_be_rows(size, labelled + ROUNDING)]
        lengths = lengths or [s for s in shape if could_be_rows(s, ONE_TOO_LONG * labelled)]
        is_in_doubt = len(lengths) > 1
        # If neither fits, the message about the rate is about the closer one.
        length = min(lengths or shape, key=lambda size: abs(size - labelled * fps))
        widths.remove(length)
    width = widths[0]
    orientations = {own[0] == width for own in shapes.values() if own.count(width) == 1}
    for square in (id for id, own in shapes.items() if own == (width, width) and id not in timed):
        if len(orientations) != 1:
            id, is_in_doubt = square, True
    if is_in_doubt:
        raise InputError(
            f"{dataset.videos[id].file}: has the shape {list(shapes[id])}, and either axis could "
            "be time. Save it as an .npz with `features` as [rows, width], and each row's time as "
            "`seconds`"
        )
    return width, orientations == {True}


def _with_rows(
    dataset: Dataset,
    video: Video,
    form: FeatureForm,
    table: NDArray[Any],
    times: NDArray[np.float64],
) -> Video:
    """Return the video without the labels that have no row, and say how many those are."""
    fitted, seconds, _ = form.fitted(video, table, times)
    wanted = len(video.at_rate(form.label_fps).ending_at(float(seconds[-1])).seconds)
    missing = wanted - len(fitted.seconds)
    if missing <= 0:
        return video
    if missing > MAX_MISSING_SHARE * wanted:
        raise InputError(describe_mismatch(video, form, times))
    dataset.warn(
        f"{video.file}: has no rows for {missing / form.label_fps:.6g} s of the labels of "
        f"{video.id}, so that time is neither learnt nor scored",
        video.id,
    )
    return fitted


def _refuse_long_rows(
    dataset: Dataset,
    form: FeatureForm,
    times_of: Mapping[str, tuple[Video, NDArray[np.float64]]],
    timed: Mapping[str, int],
) -> None:
    """Tell rows at another rate from videos that merely go on after their last label."""
    if not times_of:
        return
    videos, times = zip(*times_of.values(), strict=True)
    labelled = np.array([last_labelled_second(video) for video in videos])
    filled = np.array([own[-1] + usual_step(own) for own in times])
    factors = np.array([own[-1] for own in times]) / (labelled + ROUNDING)
    # Events are looked for up to the video's end, so their last one says little about its length.
    is_open = np.array([all(np.isinf(t.ends).any() for t in v.tracks.values()) for v in videos])
    has_seconds = np.array([video.id in timed for video in videos])
    is_stretched = ~is_open & _is_stretched(filled, labelled, form)
    is_too_long = (factors > ONE_TOO_LONG) | (~is_open & (factors > ALL_TOO_LONG).all())
    is_refused = is_stretched | (is_too_long & ~has_seconds)
    for k, video in enumerate(videos):
        after = filled[k] - labelled[k]
        if is_refused[k]:
            dataset.error(describe_mismatch(video, form, times[k]), video.id)
        elif after > ROUNDING and not is_open[k] and not has_seconds[k]:
            dataset.warn(
                f"{video.file}: at data.fps = {form.fps:.6g}, it is longer than its labels; its "
                f"last {after:.4g} s are unlabelled",
                video.id,
            )


def _is_stretched(
    filled: NDArray[np.float64], labelled: NDArray[np.float64], form: FeatureForm
) -> bool:
    """Whether the rows outlast the labels by the same factor in nearly all of several videos."""
    excess = filled - labelled
    if len(filled) < 2 or labelled.min() <= 0 or np.median(excess) <= 1 + 1 / form.fps:
        return False
    factor = np.median(filled / labelled)
    by_factor = np.quantile(np.abs(filled / factor - labelled), 0.8)
    # The same unlabelled time at the end of each video would explain it too.
    by_constant = np.quantile(np.abs(excess - np.median(excess)), 0.8)
    return bool(by_factor <= min(1, by_constant + SLACK))


def feature_rate(dataset: Dataset) -> float:
    """Return how many rows a second the videos' features usually have."""
    assert dataset.features
    files = [video.file for video in dataset.videos.values() if isinstance(video.file, Path)]
    step = max(usual_step(dataset.features.timed_rows(file)[1]) for file in files)
    return round(1 / step, 3) if step else 1
