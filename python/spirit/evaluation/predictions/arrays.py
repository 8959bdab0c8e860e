"""Others' predictions as a folder of NumPy files, one per video. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spirit.data.readers import per_video
from spirit.data.sources.layout import visible
from spirit.errors import InputError, first_line, some

SUFFIXES = (".npy", ".npz")
LIMIT_MB = 2048
FRAMES = ("frames", "numbers")
VALUES = ("scores", "probabilities", "probs", "logits", "predictions", "preds", "pred", "phases")
Array = NDArray[Any]


def array_files(path: Path) -> dict[str, Path]:
    """Map video ids to the arrays in a folder, or to one file."""
    files: dict[str, Path] = {}
    for file in visible(path) if path.is_dir() else [path]:
        if file.suffix.lower() in SUFFIXES and files.setdefault(file.stem, file) != file:
            raise InputError(f"{path}: holds {files[file.stem].name} and {file.name}; keep one")
    return files


def read_array(path: Path) -> tuple[NDArray[np.int64] | None, Array]:
    """Return the frame numbers, if the file has them, and [N] or [N, C] values in their order."""
    numbers, values = _load(path)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path}: holds values of type {values.dtype}, and not numbers")
    shape = values.shape
    # A batch of one, as a model gives it.
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{path}: has shape {shape}; save a row for each frame")
    is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not is_finite.all():
        wrong = np.flatnonzero(~is_finite)
        raise InputError(f"{path}: has NaN or infinite values in row {some(wrong)}")
    if numbers is None:
        return None, values
    if numbers.dtype.kind not in "iuf" or numbers.shape != (len(values),):
        raise InputError(f"{path}: its frames must be {len(values):,} numbers, one for each row")
    numbers = per_video.whole_numbers(numbers.tolist(), path, "frame")
    order = per_video.frame_order(numbers, path)
    return numbers[order], values[order]


def as_scores(path: Path, values: Array, classes: int, noun: str) -> NDArray[np.float64]:
    if values.shape[1:] != (classes,):
        hint = "; transpose it" if values.ndim == 2 and len(values) == classes else ""
        raise InputError(
            f"{path}: has shape {values.shape}, where {classes} {noun} need "
            f"(frames, {classes}){hint}"
        )
    return values.astype(np.float64)


def _load(path: Path) -> tuple[Array | None, Array]:
    if not path.is_file():
        raise InputError(f"{path}: is not a plain file")
    try:
        _check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return None, loaded
            _check_size(path, sum(entry.file_size for entry in loaded.zip.infolist()))
            return _from_archive(path, loaded)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: cannot be read as a plain array ({first_line(error)}). It is damaged, or it "
            "holds pickled objects, which could run code and are never loaded. Save it again with "
            "np.save(path, np.asarray(scores, float))"
        ) from None


def _check_size(path: Path, size: int) -> None:
    if size > LIMIT_MB << 20:
        raise InputError(f"{path}: is larger than the limit of {LIMIT_MB} MiB")


def _from_archive(path: Path, archive: Mapping[str, Array]) -> tuple[Array | None, Array]:
    frames = next((key for key in FRAMES if key in archive), None)
    others = [key for key in archive if key != frames]
    named = [key for key in others if key in VALUES]
    chosen = ["scores"] if "scores" in named else named or others
    if len(chosen) != 1:
        raise InputError(
            f"{path}: holds {some(archive) or 'no array'}; call the predictions `scores`, and "
            "their frame numbers, if any, `frames`"
        )
    return np.asarray(archive[frames]) if frames else None, np.asarray(archive[chosen[0]])
