"""Generated datasets, so that the demos need no download. Real data never passes through here."""

from __future__ import annotations

from pathlib import Path

from filelock import FileLock

from spirit.errors import InputError, log
from spirit.storage.cache import cache_folder
from spirit.storage.files import read_text, write_text

# Raised whenever the drawing changes.
VERSION = 2


def ensure_dataset(kind: str, root: Path | None) -> Path:
    """Return `root`, or a folder in the cache, having drawn the dataset if it was empty."""
    root = root or cache_folder() / f"demo-{kind}-v{VERSION}"
    started, done = root / ".generating", root / ".generated"
    if root.exists() and not started.exists() and (root.is_file() or any(root.iterdir())):
        # The user's own data.
        return root
    if not done.exists():
        root.mkdir(parents=True, exist_ok=True)
        started.touch()
        with FileLock(root / ".lock"):
            if not done.exists():
                from spirit.data.demo import datasets, hard

                log.info("Drawing the demo's videos into %s", root)
                if kind == "triplets":
                    datasets.write_triplets(root)
                elif kind == "triplets-hard":
                    hard.write_hard_triplets(root)
                else:
                    datasets.write_phases(root, shifted=kind == "phases-shifted")
                write_text(done, kind)
    if (held := read_text(done)) != kind:
        raise InputError(
            f"{root}: holds the demo's {held}, not its {kind}; choose another data.root"
        )
    return root
