"""A small copy of a recording, which browsers play and whose times are those of the labels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spirit.config.schema import Crop
from spirit.data.labels.clock import samples_at
from spirit.data.labels.run_lengths import runs
from spirit.data.sampling import content_id
from spirit.data.sources.joined import Source, parts_of
from spirit.evaluation.predictions.scores import Scores
from spirit.loader import Frames
from spirit.loader._access import keep_private
from spirit.loader._frames import resampled
from spirit.progress import progress
from spirit.storage.cache import digest
from spirit.study.hiding.frames import Hiding, Shown
from spirit.study.video_files import display_size, writing_video

if TYPE_CHECKING:
    from spirit.study.review.page import Page

COPIES = "videos"
_COPY = re.compile(r"review-copy-[0-9a-f]+\.mp4")
# Raise this when copies are made or hidden differently, so that earlier ones are made again.
COPY_VERSION = 2
MAX_HEIGHT = 480
MAX_FPS = 10
# Seeking decodes from the keyframe before, so they are close together.
KEYFRAME_INTERVAL = 20


@dataclass(frozen=True)
class Copy:
    """A recording's copy, and what is hidden in it.

    Attributes:
        hidden: [start, end) of each stretch of hidden frames, in seconds.
        warning: Why out-of-body frames are not hidden, if they are not.
    """

    path: Path
    hidden: Sequence[Sequence[float]] = ()
    warning: str | None = None


def recording_identity(source: Source, folder_fps: float) -> str:
    """Identify a recording on a page: by its content, and by how its seconds are counted."""
    return digest([content_id(part) for part in parts_of(source)], float(folder_fps))


def copy_of(
    page: Page,
    source: Source,
    recording: str,
    frames: Frames,
    crop: Crop,
    scores: Scores,
    show_out_of_body: bool,
    device: str = "auto",
) -> Copy:
    """Return the copy of a recording that the page has, or write it."""
    # No patient's name is in the file's, and it is never taken for a labelled recording.
    pictures = digest(COPY_VERSION, recording, crop, scores.seconds.tolist(), show_out_of_body)
    path = page.path.parent / COPIES / f"review-copy-{pictures[:16]}.mp4"
    if path.exists() and (copy := page.copy_at(path)):
        keep_private(path, frames.paths)
        return copy
    return write_copy(frames, scores, path, show_out_of_body, device)


def remove_unused_copies(folder: Path) -> None:
    """Delete the copies that no page plays, so that no patient's images are forgotten there."""
    pages = (page.read_text("utf-8", "replace") for page in folder.glob("*.html"))
    played = {name for text in pages for name in _COPY.findall(text)}
    for copy in (folder / COPIES).glob("*.mp4"):
        if _COPY.fullmatch(copy.name) and copy.name not in played:
            copy.unlink()


def write_copy(
    samples: Frames,
    scores: Scores,
    path: Path,
    show_out_of_body: bool = False,
    device: str = "auto",
) -> Copy:
    """Write H.264 of the picture that a model saw, without the source's sound or metadata.

    Args:
        samples: The recording as the model was given it.
        scores: A folder or store shows only the frames that were predicted.
    """
    rate = scores.label_fps
    if samples.video:
        # Every frame that has a label of its own is in the copy.
        rate *= max(min(round(samples.video.frames / len(scores.numbers)), MAX_FPS // rate), 1)
        frames = _reopened(samples, rate)
    else:
        is_folder = samples.kind == "folder"
        frames = _reopened(samples, 1) if is_folder else samples
        wanted = scores.numbers if is_folder else samples_at(scores.seconds, int(samples.fps))
        frames = frames.select(np.searchsorted(frames.numbers, wanted), scores.samples)
    hiding = Hiding(frames, rate, show_out_of_body, device)
    hidden = np.zeros(frames.numbers[-1] + 1, bool)
    options = {"crf": "27", "g": str(KEYFRAME_INTERVAL)}
    with (
        writing_video(
            path, samples.paths, frames.size, rate, options, comment=hiding.warning
        ) as add_frame,
        progress("Copying", len(frames)) as advance,
    ):
        for number, pixels, is_hidden in _from_time_zero(hiding):
            hidden[number:] = is_hidden
            add_frame(pixels, number, 1)
            advance(1)
    edges = np.column_stack(runs(hidden))
    return Copy(path, (edges[hidden[edges[:, 0]]] / rate).tolist(), hiding.warning)


def _reopened(samples: Frames, rate: int) -> Frames:
    """Open a recording in its own shape, which a model's samples have lost."""
    whole = resampled(samples, rate, None)
    return resampled(samples, rate, display_size(whole, min(whole.size[0], MAX_HEIGHT)))


def _from_time_zero(hiding: Hiding) -> Iterator[Shown]:
    """Yield numbered frames, led by a black one if they start late, as players count from 0."""
    if hiding.frames.numbers[0] > 0:
        yield Shown(0, np.zeros((*hiding.frames.size, 3), np.uint8), False)
    yield from hiding
