"""Exact, parallel loading of clips from videos, image folders and frame stores.

Imports NumPy only. `torch.from_numpy` takes every array without a copy.
"""

from ._augment import Augment
from ._batch import Batch, SkippedClip
from ._clips import ClipLoader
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
    "SkippedClip",
    "VideoDetails",
    "open_frames",
]
