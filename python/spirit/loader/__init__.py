"""Exact, parallel loading of clips from videos, image folders and frame stores.

Imports NumPy only. `torch.from_numpy` takes every array without a copy.
"""

from ._clips import Augment, Batch, ClipLoader
from ._extension import LoaderError
from ._frames import Frames, VideoDetails, open_frames
from ._labels import Labels, Ontology

__all__ = [
    "Augment",
    "Batch",
    "ClipLoader",
    "Frames",
    "Labels",
    "LoaderError",
    "Ontology",
    "VideoDetails",
    "open_frames",
]
