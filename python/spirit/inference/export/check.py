"""Comparing an exported file with `Stream`, on made-up frames."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from torch.utils import _pytree as pytree

from spirit.inference import Stream
from spirit.models.card import Card

MAX_FRAMES = 20


def largest_difference(path: Path, stream: Stream, card: Card) -> float:
    """Run both for a clip and two seconds more, or for `MAX_FRAMES`."""
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    shapes = {given.name: given.shape for given in session.get_inputs()}
    top, left, height, width = (0, 0, *card.size) if isinstance(card.crop, str) else card.crop
    inputs = {"state": np.zeros(shapes["state"], np.float32)}
    if "crop" in shapes:
        inputs["crop"] = np.array([top, left, height, width])
    random = np.random.default_rng(0)
    differences = []
    for number in range(min(card.offsets[0] + 1 + 2 * card.fps, MAX_FRAMES)):
        # Bright to its edges, so that `Stream` finds no border to crop.
        patches = Image.fromarray(random.integers(80, 256, (6, 6, 3), np.uint8))
        frame = np.asarray(patches.resize((left + width, top + height)))
        scores, inputs["state"], *further = session.run(None, inputs | {"frame": frame})
        differences.append(np.abs(scores - stream.push(frame, number)).max())
        pairs = zip(further, list(stream.scores.values())[1:], strict=True)
        # Between a sequence model's steps, a stream keeps its last scores.
        if stream.seconds == number / card.fps:
            differences += [np.abs(theirs - ours).max() for theirs, ours in pairs]
        if not all(row.any() for row in (scores, *further)):
            # Made-up frames may have no phase. What the model made of them is in its state.
            leaves = pytree.tree_leaves(list(stream._states.values()))
            ours = np.concatenate([scores[:0], *(leaf.flatten().numpy() for leaf in leaves)])
            theirs = inputs["state"][len(inputs["state"]) - len(ours) :]
            differences.append(np.abs(theirs - ours).max(initial=0))
    return float(np.max(differences))
