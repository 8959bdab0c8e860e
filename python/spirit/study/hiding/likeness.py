"""How much a frame looks like the inside of the body, as the same recording shows it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spirit.models.backbones.hugging_face import load_pretrained
from spirit.models.downloads import transformers_source
from spirit.study.hiding.signs import Pixels

MODEL = transformers_source(
    "facebook/dinov2-small",
    "the model that finds out-of-body frames",
    ("Or add --show-out-of-body, and keep the pictures as you do the recordings",),
)
NEIGHBOURS = 3
# Cosines: two views of one still picture, and a frame that belongs with the others.
SAME, RELATED = 0.95, 0.55
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@cache
def _network(device: str) -> Any:
    with MODEL.loading():
        return load_pretrained(MODEL.name).eval().to(device)


@torch.no_grad()
def embed(centres: Sequence[Pixels], device: str) -> NDArray[np.float32]:
    """Return DINOv2's class tokens [N, D], of unit length."""
    pixels = ((np.stack(centres) / 255 - _MEAN) / _STD).astype(np.float32)
    batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(device)
    tokens = _network(device)(pixel_values=batch).last_hidden_state[:, 0]
    return torch.nn.functional.normalize(tokens).cpu().numpy()


class Likeness:
    """Compares frames with those of a recording's frames that have the colours of tissue.

    A flushed face has them too. So only the largest related group counts, in which a picture that
    stands still counts once.
    """

    def __init__(self, tissue: Sequence[Pixels], device: str) -> None:
        self._device = device
        tokens = embed(tissue, device)
        cosines = tokens @ tokens.T
        weights = 1 / (cosines > SAME).sum(axis=1)
        most_typical = ((cosines > RELATED) * cosines @ weights).argmax()
        self._inside = tokens[cosines[most_typical] > RELATED]

    def of(self, centres: Sequence[Pixels]) -> NDArray[np.float32]:
        """Return each frame's mean cosine with its nearest frames inside the body."""
        cosines = embed(centres, self._device) @ self._inside.T
        return np.sort(cosines, axis=1)[:, -NEIGHBOURS:].mean(axis=1)
