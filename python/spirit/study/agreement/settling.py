"""The review page with every rater's labels, on which somebody settles their differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spirit.config.schema import Data
from spirit.data.labels.stretches import Stretch
from spirit.data.labels.tracks import Flags
from spirit.data.sources.joined import Source
from spirit.errors import InputError, log
from spirit.importers import reviews
from spirit.importers.raters import Rater
from spirit.study.agreement.ratings import RatedVideo, Ratings
from spirit.study.label import without_model
from spirit.study.review.folder import PAGE, fill_pages, review_folder
from spirit.study.review.page import Page, Reviewed


def write_settling_page(ratings: Ratings, out: Path, data: Data, show_out_of_body: bool) -> None:
    """Put each video in which the raters differ on a page."""
    fps = data.label_fps
    videos = {video.id: video for video in ratings.videos if video.differing}
    if not videos:
        log.info("The raters do not differ, so there is nothing to settle")
        return
    if ratings.task.track != "triplet":
        ratings = _in_order_of_keys(ratings)
    recordings = {id: video.recording or Path(id) for id, video in videos.items()}
    threshold = None if ratings.task.is_exclusive else 0.5
    with review_folder("agreement", recordings, out) as runner:
        page = Page(
            out / PAGE, ratings.task, ratings.classes, threshold, label_fps=fps, settles=True
        )

        def add(name: str, source: Source) -> None:
            if not videos[name].recording:
                raise InputError(f"{name}: has no video file beside its labels, to settle them by")
            shown = without_model(page, name, source, len(ratings.names), fps, show_out_of_body)
            page.add(_with_raters(shown, videos[name], ratings, fps))

        fill_pages(runner, [page], add, lambda path: log.info("%s", path))
    log.info("When you have saved it, put the file with the others in %s", data.root)


def _in_order_of_keys(ratings: Ratings) -> Ratings:
    """Give each class the key that it had on the raters' page, if their files record that."""
    raters = (rater for video in ratings.videos for rater in video.raters.values())
    origins = (track.origin for rater in raters for track in rater.tracks)
    listed = [key for origin in origins if origin.is_review for key in origin.stamp.classes]
    names = [ratings.names.get(key, key) for key in dict.fromkeys([*listed, *ratings.names])]
    return replace(ratings, classes=ratings.task.classes_named(names))


def _with_raters(shown: Reviewed, video: RatedVideo, ratings: Ratings, fps: int) -> Reviewed:
    """Start from what the raters agree on and what has been settled, with the rest left empty."""
    # Labels may end a moment after the last frame, and that moment must be settled too.
    samples = max(len(shown.values), math.ceil(video.differing[-1][1] * fps))
    keys = list(ratings.names)

    def flags(stretches: Mapping[str, Sequence[Stretch]], widen: bool = False) -> Flags:
        to_start: Callable[[float], int] = math.floor if widen else round
        to_end: Callable[[float], int] = math.ceil if widen else round
        found = np.zeros((samples, len(keys)), bool)
        for id, key in enumerate(keys):
            for start, end in stretches.get(key, ()):
                first, stop = round(start * fps, 3), round(end * fps, 3)
                found[to_start(first) : to_end(stop), id] = True
        return found

    raters = {name: flags(rater.classes) for name, rater in video.raters.items()}
    disputes = {key: video.unsettled(own) for key, own in video.disputes.items()}
    disputed = flags(disputes, widen=True)
    labels = np.logical_or.reduce(list(raters.values()))
    for settlement in video.settlements:
        decided = flags(dict.fromkeys(keys, reviews.settled([settlement])))
        labels = np.where(decided, flags(Rater([settlement], True).classes), labels)
    labels &= ~(disputed.any(axis=1, keepdims=True) if ratings.task.is_exclusive else disputed)
    values = np.full(labels.shape, np.nan)
    return replace(shown, values=values, labels=labels, raters=raters, disputed=disputed)
