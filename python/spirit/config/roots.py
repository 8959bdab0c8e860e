"""What becomes of a dataset's other paths when `data.root` is replaced."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spirit.errors import InputError

# These files only list names, so they may serve a dataset that has none of its own.
_LISTS = ("data.classes", "data.format_options.classes", "data.split_file")


def moved_with_root(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, str]:
    """Return the paths of `base` that lay in its root, at their places in the root of `top`.

    Raises:
        InputError: The features lie elsewhere, so they may or may not be those of the new root.
    """
    old, new = _path(base.get("data.root")), _path(top.get("data.root"))
    if not old or not new:
        return {}
    # A root may name one label file.
    old, new = (root.parent if root.is_file() else root for root in (old, new))
    if old.resolve() == new.resolve():
        return {}
    moved = {}
    for key in ("data.features", *_LISTS):
        path = _path(base.get(key))
        if not path or key in top:
            continue
        if path.is_relative_to(old):
            place = new / path.relative_to(old)
            if key not in _LISTS or place.exists():
                moved[key] = str(place)
        elif key not in _LISTS and old.exists() and not path.is_relative_to(new):
            raise InputError(
                f"data.root is now {new}, but data.features is still {path}, which goes with "
                f"{old}. Set data.features too: to the new videos' features, or to the same "
                "folder if it holds them"
            )
    return moved


def _path(value: object) -> Path | None:
    """Any other value is refused when the config is validated."""
    return Path(str(value)).expanduser().absolute() if isinstance(value, str | int) else None
