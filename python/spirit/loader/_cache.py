"""Where indexes and stores are kept when the caller names no place."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return `$SPIRIT_CACHE`, by default `~/.cache/spirit`."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "spirit"
    return Path(os.environ.get("SPIRIT_CACHE") or base).expanduser().absolute()


def index_folder() -> Path | None:
    try:
        return cache_folder() / "indexes"
    except RuntimeError:  # The user has no home folder, as in some containers.
        return None
