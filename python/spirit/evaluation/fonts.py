"""Fonts for class names in any script: Matplotlib's own, then installed ones for what it lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from spirit.errors import log, some


@dataclass(frozen=True)
class Font:
    path: str
    family: str
    characters: frozenset[str]


def _font_files() -> Iterator[str]:
    yield font_manager.findfont("DejaVu Sans")
    # Matplotlib's cached list lacks the fonts that were installed after it first ran.
    installed = sorted(font_manager.findSystemFonts())
    yield from sorted(installed, key=lambda path: "regular" not in path.lower())


@cache
def _find(characters: frozenset[str]) -> tuple[Font, ...]:
    fonts: list[Font] = []
    missing = set(characters)
    for path in _font_files():
        try:
            face = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        drawn = frozenset(c for c in missing if face.get_char_index(ord(c)))
        # A last-resort font has a box for every character, and colour emoji cannot be scaled.
        usable = face.scalable and "lastresort" not in face.family_name.lower().replace(" ", "")
        if not fonts or (drawn and usable):
            fonts.append(Font(path, face.family_name, drawn))
            missing -= drawn
        if not missing:
            break
    return tuple(fonts)


def fonts_for(texts: Iterable[str]) -> tuple[Font, ...]:
    """Return the default font and those that the texts need, each with the characters it draws."""
    return _find(frozenset("".join(texts)))


def families_for(texts: Iterable[str]) -> list[str]:
    """Return a value for Matplotlib's `font.family`, which falls back character by character."""
    fonts = fonts_for(texts)
    known = {entry.fname for entry in font_manager.fontManager.ttflist}
    for font in fonts:
        if font.path not in known:
            font_manager.fontManager.addfont(font.path)
    return [font.family for font in fonts]


def drawable(names: Sequence[str], noun: str = "class") -> list[str]:
    """Return the names, with "class 3" for one that no font can draw."""
    drawn = set().union(*(font.characters for font in fonts_for(names)))
    shown = [name if drawn.issuperset(name) else f"{noun} {id}" for id, name in enumerate(names)]
    if lost := [f"{new} is {name}" for name, new in zip(names, shown, strict=True) if new != name]:
        _warn_once(some(lost, 8))
    return shown


@cache
def _warn_once(replaced: str) -> None:
    log.warning(
        "No installed font draws some names, so in pictures %s. For Chinese, Japanese and Korean: "
        "`sudo apt install fonts-noto-cjk`. For most other scripts: fonts-noto-core",
        replaced,
    )
