"""What the figures of all tasks share. No user's name is ever read as mathematics."""

from __future__ import annotations

import io
from collections.abc import Iterable
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

DEFAULT_FONT = "DejaVu Sans"
# The default font has Latin, Greek and Cyrillic, which end before this character.
_FIRST_OF_OTHER_SCRIPTS = "\u0530"


def font_families(texts: Iterable[str]) -> list[str]:
    """Return a list of fonts. Matplotlib takes each character from the first that has it."""
    if all(letter < _FIRST_OF_OTHER_SCRIPTS for letter in filter(str.isalpha, "".join(texts))):
        # Matplotlib opens every font of the list, which takes seconds on a desktop.
        return [DEFAULT_FONT]
    return [DEFAULT_FONT, *_installed_families()]


@cache
def _installed_families() -> list[str]:
    # The list that Matplotlib caches lacks the fonts that were installed after it first ran.
    fonts = font_manager.fontManager.ttflist = font_manager.FontManager().ttflist
    installed = (font for font in fonts if not font.fname.startswith(matplotlib.get_data_path()))
    return sorted({font.name for font in installed if font.weight == 400})


def style(texts: Iterable[str]) -> Any:
    """Return the context in which to make and render figures that show `texts`."""
    settings: Any = {
        "font.size": 9,
        "font.family": font_families(texts),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,
        "text.usetex": False,
    }
    return matplotlib.rc_context(settings)


def render(figure: Figure, format: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=130, bbox_inches="tight")
    return buffer.getvalue()


def short(name: str) -> str:
    return name if len(name) <= 48 else f"{name[:47]}…"
