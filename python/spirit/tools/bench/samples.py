"""Generated frames with a camera's size and grain, for when the user gives none."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spirit.data.demo.scenes import Action, Scene, write_video

WIDTH, HEIGHT = 854, 480
DISTINCT = 32
VIDEO_SECONDS = 40


def _frames(count: int, fps: int) -> Iterator[NDArray[np.uint8]]:
    rng = np.random.default_rng(0)
    scene, grain = Scene(rng), rng.normal(0, 5, (HEIGHT, 2 * WIDTH, 1)).astype(np.int16)
    for k in range(count):
        drawn = Image.fromarray(scene.draw([Action("hook", "twist", "liver")], k / fps))
        pixels = np.asarray(drawn.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
        yield (pixels + grain[:, k % WIDTH :][:, :WIDTH]).clip(0, 255).astype(np.uint8)


def sample_video(path: Path) -> Path:
    write_video(path, _frames(25 * VIDEO_SECONDS, 25), 25)
    return path


def sample_folder(folder: Path, count: int) -> Path:
    """Write a few JPEG files, and link the other numbers to them."""
    folder.mkdir()
    for k, pixels in enumerate(_frames(DISTINCT, 3)):
        Image.fromarray(pixels).save(folder / f"{k:06}.jpg", quality=90)
    for k in range(DISTINCT, count):
        (folder / f"{k:06}.jpg").symlink_to(f"{k % DISTINCT:06}.jpg")
    return folder
