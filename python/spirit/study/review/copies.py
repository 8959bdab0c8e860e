"""A small copy of a recording, which browsers play and whose times are those of the labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from spirit.data.clock import samples_at
from spirit.evaluation.predictions.scores import Scores
from spirit.loader import Frames
from spirit.loader._frames import resampled
from spirit.progress import progress
from spirit.storage.files import replacing
from spirit.study.hiding.frames import Hiding, Shown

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


def write_copy(
    samples: Frames,
    scores: Scores,
    path: Path,
    show_out_of_body: bool = False,
    device: str = "cpu",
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
    height, width = _copy_size(frames.size)
    hiding = Hiding(frames, rate, show_out_of_body, device)
    hidden = np.zeros(frames.numbers[-1] + 1, bool)
    with (
        replacing(path, samples.paths) as partial,
        av.open(f"file:{partial}", "w", format="mp4", options={"movflags": "faststart"}) as file,
        progress("Copying", len(frames)) as advance,
    ):
        options = {"preset": "veryfast", "crf": "27", "g": str(KEYFRAME_INTERVAL), "bf": "0"}
        stream = file.add_stream("libx264", rate=rate, options=options)
        stream.height, stream.width = height, width
        # Browsers otherwise guess the colour matrix, each in its own way.
        stream.codec_context.colorspace = 6  # BT.601, which PyAV converts with.
        if hiding.warning:
            file.metadata["comment"] = hiding.warning
        for number, pixels, is_hidden in _from_time_zero(hiding):
            hidden[number:] = is_hidden
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, rate)
            file.mux(stream.encode(frame))
            advance(1)
        file.mux(stream.encode())
    changes = np.flatnonzero(np.diff(hidden, prepend=False, append=False))
    return Copy(path, (changes.reshape(-1, 2) / rate).tolist(), hiding.warning)


def _reopened(samples: Frames, rate: int) -> Frames:
    """Open a recording in its own shape, which a model's samples have lost."""
    return resampled(samples, rate, _copy_size(resampled(samples, rate, None).size))


def _copy_size(size: tuple[int, int]) -> tuple[int, int]:
    """H.264 needs even sides."""
    scale = min(1, MAX_HEIGHT / size[0])
    height, width = (max(2 * round(side * scale / 2), 2) for side in size)
    return height, width


def _from_time_zero(hiding: Hiding) -> Iterator[Shown]:
    """Yield numbered frames, led by a black one if they start late, as players count from 0."""
    if hiding.frames.numbers[0] > 0:
        yield Shown(0, np.zeros((*hiding.frames.size, 3), np.uint8), False)
    yield from hiding
