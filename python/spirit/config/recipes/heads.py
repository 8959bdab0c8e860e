"""`model.width` and the like, which are short for options of the papers' heads."""

from __future__ import annotations

from typing import Any

from spirit.config.options import Options, parse_options
from spirit.config.schema import HEAD_KEYS, Config
from spirit.config.settings import Settings
from spirit.evaluation.tasks import task_named
from spirit.models.heads.options import ClipOptions, FlatOptions
from spirit.models.heads.spirit.options import SpiritOptions

PAPER_HEADS: dict[str, type[Options]] = {
    "spirit": SpiritOptions,
    "spirit-plus": SpiritOptions,
    "flat": FlatOptions,
    "clip": ClipOptions,
}
LONG = "model.head_options."


def short_keys(head: str) -> list[str]:
    """Return the keys of `[model]` that stand for options of this head."""
    options = PAPER_HEADS.get(head, Options).model_fields
    return [f"model.{name}" for name in HEAD_KEYS if name in options]


def head_settings(config: Config, settings: Settings) -> dict[str, Any]:
    """Return `head` and `head_options`. Of an option's two spellings, the later one counts."""
    head = task_named(config.task).head_for(config.model.head)
    if head not in PAPER_HEADS:
        return {"head": head}
    keys = [key for key in settings if key.startswith(LONG) or key in short_keys(head)]
    given = {key.removeprefix(LONG).removeprefix("model."): settings[key] for key in keys}
    table = "model.head_options" if keys and keys[-1].startswith(LONG) else "model"
    options = parse_options(PAPER_HEADS[head], given, table)
    return {"head": head, "head_options": options.model_dump(mode="json")}
