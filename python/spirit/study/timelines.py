"""Timelines as a vector drawing, and the pages that show a study's results."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from spirit.evaluation.reports.figures import short
from spirit.evaluation.reports.tables import one_line

_TICK_MINUTES = (0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 600, 6000)
_MAX_TICKS = 10


class Strip(NamedTuple):
    """One row of a drawing. Each block is a start and an end in seconds, and a colour."""

    name: str
    blocks: Sequence[tuple[float, float, str]]


def draw_timelines(strips: Sequence[Strip], legend: Sequence[tuple[str, str]]) -> bytes:
    """Return an SVG of strips on one axis of minutes, with the name of each colour below."""
    seconds = max((end for strip in strips for _, end, _ in strip.blocks), default=0) or 1
    step = next(step for step in _TICK_MINUTES if 60 * step * _MAX_TICKS >= seconds)
    ticks = [k * step for k in range(int(seconds / 60 / step) + 1)]
    return render(
        "timelines.svg",
        strips=[(short(one_line(name)), blocks) for name, blocks in strips],
        legend=[(short(one_line(name)), colour) for name, colour in legend],
        seconds=seconds,
        ticks=ticks,
    ).encode("utf-8", "backslashreplace")


def render(template: str, **content: Any) -> str:
    """Fill a template of this package. Whatever is put into it stays text."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["address"] = _address
    return environment.get_template(template).render(**content)


def _address(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
