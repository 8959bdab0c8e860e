"""A small copy of a recording, which browsers play and whose times are those of the labels."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from spirit.datasets.clock import samples_at
from spirit.files import replacing
from spirit.loader import ClipLoader, Frames
from spirit.loader._frames import resampled
from spirit.predictions.scores import Scores
from spirit.runtime.progress import progress

MAX_HEIGHT = 480
MAX_FPS = 10
# Seeking decodes from the keyframe before, so they are close together.
KEYFRAME_INTERVAL = 20


def write_copy(samples: Frames, scores: Scores, path: Path) -> None:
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
        for number, pixels in _from_time_zero(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, rate)
            file.mux(stream.encode(frame))
            advance(1)
        file.mux(stream.encode())


def _reopened(samples: Frames, rate: int) -> Frames:
    """Open a recording in its own shape, which a model's samples have lost."""
    return resampled(samples, rate, _copy_size(resampled(samples, rate, None).size))


def _copy_size(size: tuple[int, int]) -> tuple[int, int]:
    """H.264 needs even sides."""
    scale = min(1, MAX_HEIGHT / size[0])
    height, width = (max(2 * round(side * scale / 2), 2) for side in size)
    return height, width


def _from_time_zero(frames: Frames) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield numbered frames, led by a black one if they start late, as players count from 0."""
    if frames.numbers[0] > 0:
        yield 0, np.zeros((*frames.size, 3), np.uint8)
    for batch in ClipLoader([frames], clip_len=1, batch_size=64):
        for number, row in zip(batch.frame.tolist(), batch.index[:, 0], strict=True):
            yield number, batch.frames[row]
