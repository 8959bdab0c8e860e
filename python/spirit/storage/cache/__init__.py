"""Where results that can be computed again are kept, and how they are named.

`entries` stores files under a checksum, and `notes` stores small values. `usage` knows what the
cache holds and what is in use, `budget` makes room, and `pruning` is `spirit cache`.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from spirit.loader._cache import cache_folder as cache_folder

FRAMES, FEATURES, CLASSIFIERS, NOTES = "frames", "features-v2", "classifiers-v2", "notes-v1"


def digest(*parts: object) -> str:
    """Name a result after everything that it depends on."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def record_path(path: Path) -> Path:
    """Return the JSON file that holds an entry's checksum, and says what the entry is."""
    return path.with_name(f"{path.name}.json")


def is_there(path: Path) -> bool:
    """Whether a path exists. In a folder that this user may not enter, nothing does."""
    try:
        return path.exists()
    except OSError:
        return False
