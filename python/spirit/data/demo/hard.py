"""A harder set of triplets, on which recipes can be ranked.

Classes have a long tail, up to three tools work at once, smoke hides them for seconds at a time,
and each centre has its own camera. Each quarter of an operation favours some triplets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from spirit.data.demo.datasets import Episode, write_labels
from spirit.data.demo.scenes import INSTRUMENTS, TARGETS, VERBS, Action, Scene, write_video

TRIPLETS = [
    (instrument, verb, target)
    for instrument in INSTRUMENTS
    for verb in VERBS
    for target in TARGETS
    if verb != "burn" or instrument == "hook"
]
# Each centre's gains on red, green and blue, and its haze.
CAMERAS = (
    ((1.0, 1.0, 1.0), 0.0),
    ((0.85, 1.0, 1.1), 0.15),
    ((1.1, 0.95, 0.85), 0.05),
    ((0.9, 1.05, 0.9), 0.25),
)
QUARTERS = 4
# How much likelier a triplet is in its own quarter of the operation.
FAVOUR = 6
# The probabilities that smoke comes over a tissue, and that it clears, in a second.
SMOKE_COMES, SMOKE_CLEARS = 0.1, 0.25
SMOKE_RADIUS = 27
GREY = 170


def _triplet_probabilities(quarter: int) -> NDArray[np.float64]:
    """Zipf's law over the triplets, in an order that is the same for every video."""
    ranks = np.random.default_rng(0).permutation(len(TRIPLETS))
    weights = np.where(ranks % QUARTERS == quarter, FAVOUR, 1) / (ranks + 1)
    return weights / weights.sum()


def _actions(rng: np.random.Generator, quarter: int) -> list[Action]:
    """Draw up to three triplets, which share neither a tool nor a tissue."""
    actions: list[Action] = []
    for k in rng.choice(len(TRIPLETS), rng.integers(1, 7), p=_triplet_probabilities(quarter)):
        instrument, verb, target = TRIPLETS[k]
        if all(instrument != a.instrument and target != a.target for a in actions):
            actions.append(Action(instrument, verb, target, int(rng.integers(2))))
    return actions


def _frames(
    rng: np.random.Generator, centre: int, episodes: Sequence[Episode]
) -> Iterator[NDArray[np.uint8]]:
    scene, (gains, haze) = Scene(rng), CAMERAS[centre]
    hidden: set[str] = set()
    for actions, seconds in episodes:
        scene.rearrange()
        for second in range(seconds):
            image = Image.fromarray(scene.draw(actions, second))
            for target, place in scene.places.items():
                probability = 1 - SMOKE_CLEARS if target in hidden else SMOKE_COMES
                hidden.discard(target)
                if rng.random() < probability:
                    hidden.add(target)
                    box = [*(place - SMOKE_RADIUS), *(place + SMOKE_RADIUS)]
                    ImageDraw.Draw(image).ellipse(box, (GREY, GREY, GREY))
            pixels = ((1 - haze) * np.asarray(image) + haze * GREY) * gains
            yield pixels.clip(0, 255).astype(np.uint8)


def write_hard_triplets(root: Path, videos: int = 20, episodes: int = 32) -> None:
    """Write four centres' videos, C1V1 and so on, at one frame a second."""
    for k in range(videos):
        rng = np.random.default_rng([3, k])
        number, centre = divmod(k, len(CAMERAS))
        id = f"C{centre + 1}V{number + 1}"
        plan = [
            (_actions(rng, QUARTERS * episode // episodes), int(rng.integers(5, 12)))
            for episode in range(episodes)
        ]
        write_video(root / "videos" / f"{id}.mp4", _frames(rng, centre, plan), fps=1)
        write_labels(root, id, plan, TRIPLETS, fps=1)
