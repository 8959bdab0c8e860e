"""A copy of a recording with its predictions written on it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties
from PIL import Image

from spirit.data.sampling import Sampling
from spirit.data.sources.joined import Source, parts_of
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.reports.figures import font_families
from spirit.inference.decoding import Stores
from spirit.loader import Frames, open_frames
from spirit.study.hiding.frames import HIDDEN, Hiding
from spirit.study.video_files import display_size, writing_video

HEIGHT = 480
VIDEO_FPS = 10
MAX_LINES = 6
LAST_LINE = 17


def overlay_sampling(source: Source) -> Sampling:
    """Return how an overlay shows a recording: whole, whatever the model's crop."""
    return Sampling(VIDEO_FPS, display_size(open_frames(source, size=None), HEIGHT))


def _numbers_per_second(frames: Frames, scores: Scores) -> float:
    if frames.kind != "folder":
        return float(frames.fps)
    return float(np.ptp(scores.numbers) / np.ptp(scores.seconds)) if len(scores.seconds) > 1 else 1


def _row_at(frames: Frames, number: int, scores: Scores) -> int:
    """Return the row of the latest prediction at a frame's time."""
    marks, time = scores.samples, number * scores.label_fps // frames.fps
    if frames.kind == "folder":
        marks, time = scores.numbers, number
    return max(int(np.searchsorted(marks, time, side="right")) - 1, 0)


class Lettering:
    """Draws lines of white text on a dark band. Matplotlib finds a font for each character."""

    def __init__(self, names: Sequence[str]) -> None:
        self._font = FontProperties(family=font_families(names), size=18)
        # A line stays the same for many frames.
        self._mask = lru_cache(64)(self._render)

    def _render(self, text: str) -> Image.Image:
        renderer = RendererAgg(4 * HEIGHT, 26, dpi=72)
        width, _, _ = renderer.get_text_width_height_descent(text, self._font, ismath=False)
        renderer.draw_text(renderer.new_gc(), 4, 19, text, self._font, angle=0)
        return Image.fromarray(np.asarray(renderer.buffer_rgba())[:, : int(width) + 9, 3])

    def draw(self, image: Image.Image, line: int, text: str) -> None:
        letters, corner = self._mask(text), (6, 6 + 26 * line)
        image.paste("black", corner, Image.new("L", letters.size, 170))
        image.paste("white", corner, letters)


def write_overlay(
    source: Source,
    stores: Stores,
    scores: Scores,
    names: Sequence[str],
    threshold: float | None,
    path: Path,
    show_out_of_body: bool = False,
    device: str = "auto",
) -> None:
    """Show the classes that reach `threshold`, or else the best one.

    A video plays in real time. A folder or a store plays at two frames a second.
    """
    sampling = overlay_sampling(source)
    frames = open_frames(source)
    rate = VIDEO_FPS if frames.kind == "video" else 2
    if frames.kind != "store":
        frames = sampling.open(stores.get(sampling, source))
    hiding = Hiding(frames, _numbers_per_second(frames, scores), show_out_of_body, device, source)
    lettering = Lettering([*names, hiding.warning or HIDDEN])
    with writing_video(path, parts_of(source), sampling.size, rate, {}) as add_frame:
        for k, (number, pixels, is_hidden) in enumerate(hiding):
            image = Image.fromarray(pixels).resize(sampling.size[::-1])
            if is_hidden or hiding.warning:
                lettering.draw(image, LAST_LINE, hiding.warning or HIDDEN)
            values = scores.values[_row_at(frames, number, scores)]
            best = np.argsort(-values, kind="stable")[: 1 if threshold is None else MAX_LINES]
            shown = best[values[best] >= threshold] if threshold else best[values[best] > 0]
            for line, c in enumerate(shown):
                lettering.draw(image, line, f"{values[c]:.2f}  {names[c]}")
            add_frame(np.asarray(image), k, 1)
