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
    model, version = stored.get("model"), stored["version"]
    if not isinstance(model, dict):
        return stored
    if version < 2:
        stored = _from_version_1(stored, model)
    if version < 3 and stored.get("task") == "triplets" and model.get("phase_head"):
        stored = stored | {"further": ["phase"]}
    if version < 4 and stored.get("sequence"):
        stored = stored | {"sequence": _sequence_of_version_3(stored)}
    return stored


def _from_version_1(stored: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held every head's options, and phase models named a head that they did not use."""
    head = "clip" if stored.get("task") == "phases" else model.get("head")
    names = _V1_SPIRIT_OPTIONS.split() if head == "spirit" else ["dropout"]
    options = {name: model[name] for name in names if name in model}
    return stored | {
        "model": model | {"head": head, "head_options": options},
        "online": stored.get("sequence") not in ("bigru", "transformer"),
    }


def _sequence_of_version_3(stored: dict[str, Any]) -> dict[str, Any]:
    """Up to version 3 there was one sequence model, which keys of the card itself described."""
    name, options = stored["sequence"], stored.get("sequence_options", {})
    if name == "ms-tcn-offline" and isinstance(options, dict):
        options = options | {"normalise": False}
    return {
        "model": name,
        "options": options,
        "causal": stored.get("online", True),
        "streams": stored.get("streams", False),
        "course": stored.get("course"),
        "is_version_3": name in ("hmm", "hmm-offline", "hmm-ensemble"),
    }


def migrate_tensors(tensors: Mapping[str, T], version: int) -> dict[str, T]:
    """Give the tensors of a weights file or a state the names that their layers have now."""

    def renamed(key: str) -> str:
        for pattern, replacement in _V1_LAYERS.items():
            key = re.sub(f"^{pattern}", replacement, key)
        return key

    return {renamed(key) if version == 1 else key: value for key, value in tensors.items()}
