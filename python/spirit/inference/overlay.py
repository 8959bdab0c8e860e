"""A copy of a recording with its predictions written on it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from spirit.datasets.joined import Source, parts_of
from spirit.datasets.sampling import Sampling
from spirit.evaluation.fonts import drawable, fonts_for
from spirit.files import replacing
from spirit.inference.decoding import Stores
from spirit.loader import ClipLoader, Frames, open_frames
from spirit.predictions.scores import Scores

HEIGHT = 480
VIDEO_FPS = 10
MAX_LINES = 6


def overlay_sampling(source: Source) -> Sampling:
    """Return how an overlay shows a recording: whole, whatever the model's crop."""
    height, width = open_frames(source, size=None).size
    return Sampling(VIDEO_FPS, (HEIGHT, max(2 * round(HEIGHT * width / height / 2), 2)))


def _pictures(
    frames: Frames, size: tuple[int, int], scores: Scores
) -> Iterator[tuple[Image.Image, int]]:
    """Yield frames to show, each with the row of the latest prediction at its time."""
    for batch in ClipLoader([frames], clip_len=1, batch_size=8):
        times = batch.frame * scores.label_fps * frames.fps.denominator // frames.fps.numerator
        marks = scores.samples
        if frames.kind == "folder":
            times, marks = batch.frame, scores.numbers
        rows = np.maximum(np.searchsorted(marks, times, side="right") - 1, 0)
        for frame, row in zip(batch.frames, rows, strict=True):
            yield Image.fromarray(frame).resize(size[::-1]), row


class Lettering:
    """Draws lines of text, each character in a font that has it. Pillow has no fallback."""

    def __init__(self, names: Sequence[str]) -> None:
        self._faces: dict[str, ImageFont.FreeTypeFont] = {}
        for font in fonts_for([*names, "0123456789. "]):
            self._faces |= dict.fromkeys(font.characters, ImageFont.truetype(font.path, 18))

    def draw(self, image: Image.Image, line: int, text: str) -> None:
        draw = ImageDraw.Draw(image, "RGBA")
        runs = [
            (face, "".join(run)) for face, run in itertools.groupby(text, self._faces.__getitem__)
        ]
        left, top = 10.0, 8 + 26 * line
        width = sum(face.getlength(run) for face, run in runs)
        draw.rectangle((left - 4, top - 2, left + width + 4, top + 23), (0, 0, 0, 170))
        for face, run in runs:
            draw.text((left, top + 17), run, "white", face, anchor="ls")
            left += face.getlength(run)


def write_overlay(
    source: Source,
    stores: Stores,
    scores: Scores,
    names: Sequence[str],
    threshold: float | None,
    path: Path,
) -> None:
    """Show the classes that reach `threshold`, or else the best one.

    A video plays in real time. A folder or a store plays at two frames a second.
    """
    names = drawable(names)
    lettering = Lettering(names)
    sampling = overlay_sampling(source)
    frames = open_frames(source)
    rate = VIDEO_FPS if frames.kind == "video" else 2
    if frames.kind != "store":
        frames = sampling.open(stores.get(sampling, source))
    with (
        replacing(path, parts_of(source)) as partial,
        av.open(f"file:{partial}", "w", format="mp4") as container,
    ):
        stream = container.add_stream("libx264", rate=rate, options={"preset": "veryfast"})
        stream.height, stream.width = sampling.size
        for k, (image, row) in enumerate(_pictures(frames, sampling.size, scores)):
            values = scores.values[row]
            best = np.argsort(-values, kind="stable")[: 1 if threshold is None else MAX_LINES]
            for line, c in enumerate(best[values[best] >= (threshold or 0)]):
                lettering.draw(image, line, f"{values[c]:.2f}  {names[c]}")
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = k, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
