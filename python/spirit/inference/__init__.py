"""Predictions from a trained run: for whole recordings, or frame by frame.

Both need the run's weights file alone: no dataset, text model or network.

`predictor.py` scores whole recordings. It opens them with `inputs.py`, encodes them through
`feature_cache.py`, and turns the outputs into scores in `offline.py`. `stream.py` scores one frame
at a time. `features.py`, `live/` and `export/` are the commands of those names. `skimming.py` and
`lookback.py` each serve one option, and can be ignored otherwise.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from spirit.errors import InputError
from spirit.evaluation.predictions.scores import Scores

if TYPE_CHECKING:
    from spirit.inference.predictor import Predictor
    from spirit.inference.stream import Stream

__all__ = ["InputError", "Predictor", "Scores", "Stream"]

# These import torch, which takes seconds. A command checks its arguments before that.
_MODULES = {"Predictor": "spirit.inference.predictor", "Stream": "spirit.inference.stream"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'spirit.inference' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
