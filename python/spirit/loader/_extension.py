"""The Rust extension. This package is also installed alone, as `spirit_loader`, with it inside."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spirit import _native as native
else:
    native = import_module("._native", __name__.partition(".")[0])

LoaderError = native.LoaderError
# So that it unpickles, as when a DataLoader's worker raises it.
LoaderError.__module__ = __name__.rpartition(".")[0]
LoaderError.path = LoaderError.frame = LoaderError.source = None


class FrameIndexError(native.LoaderError, IndexError):
    """There is no frame at an index. Loops and samplers that expect an `IndexError` stop at it."""


def failure(
    path: Path, cause: str, kind: type[native.LoaderError] = LoaderError
) -> native.LoaderError:
    """Return the error for a file that cannot be used."""
    error = kind(f"{path}: {cause}")
    error.path = path
    return error


__all__ = ["FrameIndexError", "LoaderError", "failure", "native"]
