"""Action triplets and phases in surgical video.

    run = spirit.train("demo", {"train.epochs": 1}, out="runs/try")
    results = spirit.evaluate(run)

The public API is the names in `__all__`, `spirit.loader`, `spirit.inference`, `spirit.extend` and
the `spirit` command. Every other module is internal.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spirit import metrics
    from spirit.errors import InputError
    from spirit.evaluation.compare import compare, table
    from spirit.evaluation.score import score
    from spirit.inference.features import Features, features
    from spirit.models.library.factory import create_model, load_model
    from spirit.models.library.loss import create_loss
    from spirit.storage.runs.trained import TrainedRun
    from spirit.study.predict import predict
    from spirit.training.evaluate import evaluate
    from spirit.training.train import train

__all__ = [
    "Features",
    "InputError",
    "TrainedRun",
    "compare",
    "create_loss",
    "create_model",
    "evaluate",
    "features",
    "load_model",
    "metrics",
    "predict",
    "score",
    "table",
    "train",
]

# Imported on first use, so that `import spirit` is quick.
_MODULES = {
    "train": "spirit.training.train",
    "evaluate": "spirit.training.evaluate",
    "score": "spirit.evaluation.score",
    "predict": "spirit.study.predict",
    "compare": "spirit.evaluation.compare",
    "table": "spirit.evaluation.compare",
    "features": "spirit.inference.features",
    "Features": "spirit.inference.features",
    "load_model": "spirit.models.library.factory",
    "create_model": "spirit.models.library.factory",
    "create_loss": "spirit.models.library.loss",
    "TrainedRun": "spirit.storage.runs.trained",
    "InputError": "spirit.errors",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("spirit.metrics")
    if name not in _MODULES:
        raise AttributeError(f"module 'spirit' has no attribute {name!r}")
    found = getattr(importlib.import_module(_MODULES[name]), name)
    if name == "evaluate":
        # The core cannot hide out-of-body frames, so it is handed a source of frames that does.
        return functools.update_wrapper(functools.partial(found, open_stills=_open_stills), found)
    return found


def _open_stills(*arguments: Any) -> Any:
    from spirit.study.hiding.stills import Stills

    return Stills(*arguments)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
