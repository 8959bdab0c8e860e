"""Other projects' checkpoints: read without running their code, and loaded strictly."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from spirit.errors import InputError, some
from spirit.storage.lfs import refuse_lfs_pointer


def read_tensors(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    refuse_lfs_pointer(path)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    # torch reports some cut-off archives as an OSError: "Invalid argument".
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError):
        raise InputError(
            f"{path}: is cut off or damaged, or holds more than plain tensors"
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no named tensors")
    return content


def load_strictly(module: nn.Module, state: Mapping[str, Tensor], source: object) -> None:
    expected = module.state_dict()
    # Older files lack BatchNorm's step counter, which no output depends on.
    state = {k: v for k, v in expected.items() if k.endswith("num_batches_tracked")} | dict(state)
    faults = {
        "it lacks": [key for key in expected if key not in state],
        "the model has no place for": [key for key in state if key not in expected],
        "shapes differ in": [
            key
            for key in expected
            if key in state and getattr(state[key], "shape", 0) != expected[key].shape
        ],
    }
    if causes := [f"{cause} {some(keys, 3)}" for cause, keys in faults.items() if keys]:
        raise InputError(f"{source}: does not fit the model: {'; '.join(causes)}")
    module.load_state_dict(state)
