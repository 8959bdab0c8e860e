"""The classes that a head, loss, objective or other part of your own derives from.

Name your class in the config, as in `model.head = "my_idea.py:Head"`.
See docs/building/extending.md.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spirit.config.options import Options as Options
    from spirit.data.labels.tracks import Track as Track
    from spirit.data.readers.base import Reader as Reader
    from spirit.data.records import Classes as Classes
    from spirit.data.records import Clock as Clock
    from spirit.data.records import Dataset as Dataset
    from spirit.data.records import Fold as Fold
    from spirit.data.records import Video as Video
    from spirit.errors import InputError as InputError
    from spirit.evaluation.tasks.base import Task as Task
    from spirit.models.backbones.custom import ImageEncoder as ImageEncoder
    from spirit.models.heads.base import Head as Head
    from spirit.models.heads.base import HeadContext as HeadContext
    from spirit.models.layers import in_clips as in_clips
    from spirit.models.losses.base import Loss as Loss
    from spirit.models.losses.base import LossContext as LossContext
    from spirit.models.sequence.base import SequenceModel as SequenceModel
    from spirit.training.objectives.base import Objective as Objective
    from spirit.training.objectives.base import StageContext as StageContext
    from spirit.training.objectives.supervised import Supervised as Supervised

# Imported on first use, so that a reader does not wait for torch.
_MODULES = {
    "Options": "spirit.config.options",
    "InputError": "spirit.errors",
    "Reader": "spirit.data.readers.base",
    "Classes": "spirit.data.records",
    "Clock": "spirit.data.records",
    "Dataset": "spirit.data.records",
    "Fold": "spirit.data.records",
    "Video": "spirit.data.records",
    "Loss": "spirit.models.losses.base",
    "LossContext": "spirit.models.losses.base",
    "ImageEncoder": "spirit.models.backbones.custom",
    "Head": "spirit.models.heads.base",
    "HeadContext": "spirit.models.heads.base",
    "in_clips": "spirit.models.layers",
    "SequenceModel": "spirit.models.sequence.base",
    "Task": "spirit.evaluation.tasks.base",
    "Objective": "spirit.training.objectives.base",
    "StageContext": "spirit.training.objectives.base",
    "Supervised": "spirit.training.objectives.supervised",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
