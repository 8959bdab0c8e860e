"""Telling whether two sets of results are from one model."""

from __future__ import annotations

from collections.abc import Sequence

from safetensors import safe_open

from spirit.config.plugins import code_identity
from spirit.models.card import Card
from spirit.storage.cache import digest
from spirit.storage.files import hash_file
from spirit.storage.runs.ensembles import Ensemble


def model_identity(ensemble: Ensemble, cards: Sequence[Card]) -> str:
    """Identify a model by its weights and its user's code, wherever they lie.

    Manifests store this value, so it must be the same in every release.
    """
    descriptions = []
    for weights, card in zip(ensemble.weights, cards, strict=True):
        with safe_open(weights, "numpy") as file:
            descriptions.append(file.metadata()["spirit"])
        descriptions += map(code_identity, card.code_names)
    checksums = [hash_file(weights) for weights in ensemble.weights]
    return digest(checksums, ensemble.average, descriptions)
