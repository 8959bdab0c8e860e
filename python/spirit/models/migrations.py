"""Weights and states of earlier format versions, brought to the present one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_V1_SPIRIT_OPTIONS = "text grid width pair_width heads dropout pic refine_edges tgr scene"
_V1_LAYERS = {
    r"(head\.unary\.\d)\.look\.": r"\1.cross_attention.",
    r"(head\.unary\.\d)\.confer\.": r"\1.self_attention.",
    r"(head\.unary\.\d)\.recall\.": r"\1.temporal_attention.",
    r"(head\.unary\.\d|head\.pairs\.i[vt]\.coupling)\.transform": r"\1.feed_forward",
    r"head\.triplets\.describe\.": "head.triplets.mlp.",
    r"head\.time\.": "head.temporal_attention.",
}


def migrate_card(stored: dict[str, Any]) -> dict[str, Any]:
    model = stored.get("model")
    if not isinstance(model, dict):
        return stored
    if stored["version"] < 3 and stored.get("task") == "triplets" and model.get("phase_head"):
        stored = stored | {"further": ["phase"]}
    if stored["version"] > 1:
        return stored
    # Version 1 held every head's options, and phase models named a head that they did not use.
    head = "clip" if stored.get("task") == "phases" else model.get("head")
    names = _V1_SPIRIT_OPTIONS.split() if head == "spirit" else ["dropout"]
    options = {name: model[name] for name in names if name in model}
    return stored | {
        "model": model | {"head": head, "head_options": options},
        "online": stored.get("sequence") not in ("bigru", "transformer"),
    }


def migrate_tensors(tensors: Mapping[str, T], version: int) -> dict[str, T]:
    """Give the tensors of a weights file or a state the names that their layers have now."""

    def renamed(key: str) -> str:
        for pattern, replacement in _V1_LAYERS.items():
            key = re.sub(f"^{pattern}", replacement, key)
        return key

    return {renamed(key) if version == 1 else key: value for key, value in tensors.items()}
