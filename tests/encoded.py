"""Counting the frames that enter a backbone."""

import torch
from spirit.models.backbones.base import Backbone


def count_encoded(monkeypatch):
    """Return a list that gets the size of each batch. A model's black probes are left out."""
    counts, lower = [], Backbone.lower

    def counting(backbone, pixels):
        if not torch.compiler.is_compiling() and pixels.any():
            counts.append(len(pixels))
        return lower(backbone, pixels)

    monkeypatch.setattr(Backbone, "lower", counting)
    return counts
