"""Action triplets and phases in surgical video.

    run = spirit.train("demo", {"train.epochs": 1}, out="runs/try")
    results = spirit.evaluate(run)

The public API is the names in `__all__`, `spirit.loader`, `spirit.inference`, `spirit.extend` and
the `spirit` command. Every other module is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spirit.api.compare import compare, table
    from spirit.api.evaluate import evaluate
    from spirit.api.features import Features, features
    from spirit.api.predict import predict
    from spirit.api.score import score
    from spirit.api.train import train
    from spirit.errors import InputError
    from spirit.runs.trained import TrainedRun

__all__ = [
    "Features",
    "InputError",
    "TrainedRun",
    "compare",
    "evaluate",
    "features",
    "predict",
    "score",
    "table",
    "train",
]

# Imported on first use, so that `import spirit` is quick.
_MODULES = {
    "train": "spirit.api.train",
    "evaluate": "spirit.api.evaluate",
    "score": "spirit.api.score",
    "predict": "spirit.api.predict",
    "compare": "spirit.api.compare",
    "table": "spirit.api.compare",
    "features": "spirit.api.features",
    "Features": "spirit.api.features",
    "TrainedRun": "spirit.runs.trained",
    "InputError": "spirit.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'spirit' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
