"""Drawings of tools at work on tissues."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from spirit.data.demo.seal import seal
from spirit.storage.files import replacing

SIDE = 128
FPS = 4
INSTRUMENTS = {"grasper": (215, 220, 230), "hook": (40, 70, 190), "aspirator": (30, 150, 110)}
TARGETS = {"liver": (105, 35, 40), "bowel": (235, 150, 160), "fat": (230, 200, 90)}
# A tool that twists makes a quarter turn a second. In any labelled frame it stands as if to hold
# or lies as if to press, so only motion tells it from those.
VERBS = ("hold", "press", "twist", "burn")


@dataclass(frozen=True)
class Action:
    """A twist has made `turns` quarter turns at second 0."""

    instrument: str
    verb: str
    target: str
    turns: int = 0


class Scene:
    """One patient: where the tissues lie, and how they are lit."""

    def __init__(self, rng: np.random.Generator, shifted: bool = False) -> None:
        self.rng, self.shifted = rng, shifted
        mottle = rng.normal((165, 75, 70), 9, (8, 8, 3)).astype(np.uint8)
        self.ground = Image.fromarray(mottle).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        self.light = rng.uniform(0.85, 1.1)
        self.rearrange()

    def rearrange(self) -> None:
        """Move the camera."""
        turn = self.rng.uniform(0, 2 * math.pi) + self.rng.permutation(3) * 2 * math.pi / 3
        centres = SIDE * (0.5 + 0.27 * np.stack([np.cos(turn), np.sin(turn)], axis=1))
        self.places = dict(zip(TARGETS, centres, strict=True))

    def draw(self, actions: Sequence[Action], time: float) -> NDArray[np.uint8]:
        image = self.ground.copy()
        pen = ImageDraw.Draw(image)
        places = {name: xy + self.rng.normal(0, 0.7, 2) for name, xy in self.places.items()}
        for name, (x, y) in places.items():
            pen.ellipse((x - 27, y - 24, x + 27, y + 24), TARGETS[name])
        for action in actions:
            x, y = places[action.target]
            tilt = math.pi / 2 * {"press": 1, "twist": action.turns + time}.get(action.verb, 0)
            dx, dy = 17 * math.sin(tilt), -17 * math.cos(tilt)
            pen.line((x - dx, y - dy, x + dx, y + dy), INSTRUMENTS[action.instrument], 8)
            if action.verb == "burn":
                pen.ellipse((x - dx - 7, y - dy - 7, x - dx + 7, y - dy + 7), (255, 110, 0))
        pixels = np.asarray(image) * self.light
        if self.shifted:
            # Another hospital's camera: hazier, and with another white balance.
            hazy = 0.55 * pixels + 0.15 * pixels.mean(axis=2, keepdims=True) + 45
            pixels = hazy * (0.85, 1.05, 1.1)
        return pixels.clip(0, 255).astype(np.uint8)


def write_video(path: Path, frames: Iterable[NDArray[np.uint8]], fps: int = FPS) -> None:
    with replacing(path) as partial:
        _encode(partial, frames, fps)
        seal(partial)


def _encode(path: Path, frames: Iterable[NDArray[np.uint8]], fps: int) -> None:
    with av.open(f"file:{path}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=fps, options={"preset": "veryfast"})
        # One thread gives the same bytes on every machine.
        stream.codec_context.thread_count = 1
        for k, pixels in enumerate(frames):
            if k == 0:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
