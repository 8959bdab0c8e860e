"""The weights file, which holds a whole model."""

from __future__ import annotations

from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from spirit.config.plugins import is_code
from spirit.config.plugins.trust import portable
from spirit.errors import log
from spirit.models.backbones import rebuild_backbone
from spirit.models.card import VERSION, Card, open_card
from spirit.models.causality import head_reads_future, sequence_reads_future
from spirit.models.migrations import migrate_tensors
from spirit.models.pretrained.checkpoints import load_strictly
from spirit.models.recogniser import Recogniser
from spirit.storage.files import replacing


def checksum(module: nn.Module) -> str:
    """Hash the names, shapes and values of a module's weights."""
    hasher = xxhash.xxh3_128()
    for name, tensor in module.state_dict().items():
        hasher.update(f"{name}{list(tensor.shape)}".encode())
        hasher.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return hasher.hexdigest()


def save_tensors(module: nn.Module, card: Card, path: Path) -> None:
    # Copies, since safetensors refuses weights that are tied to each other.
    state = {
        key: value.to("cpu", copy=True).contiguous() for key, value in module.state_dict().items()
    }
    stored = card.with_code(portable).model_copy(update={"version": VERSION})
    with replacing(path) as partial:
        try:
            save_file(state, partial, {"spirit": stored.model_dump_json()})
        except SafetensorError as error:
            raise OSError(str(error)) from None


def save_model(model: Recogniser, path: Path) -> None:
    save_tensors(model, model.card, path)


def load_model(path: Path) -> Recogniser:
    """Open a weights file, which needs no dataset, text model or network."""
    card = open_card(path)
    with torch.random.fork_rng(devices=[]):
        model = Recogniser(card, rebuild_backbone(card.architecture, card.size))
    load_strictly(model, migrate_tensors(load_file(path), card.version), path)
    _test_causality(model, path)
    return model.eval()


def _test_causality(model: Recogniser, path: Path) -> None:
    """Call a stored model offline if a user's part of it reads the future."""
    card, parts = model.card, []
    if is_code(card.model.head) and head_reads_future(model.head, model.tokeniser.shape):
        card.head_is_causal = False
        parts.append(card.model.head)
    for stored, sequence in zip(card.sequences, model.sequences.values(), strict=True):
        if stored.causal and is_code(stored.model) and sequence_reads_future(sequence):
            stored.causal = False
            parts.append(stored.model)
    for name in parts:
        log.warning(
            "%s: %s was stored as causal, but its outputs depend on later frames. Its results are "
            "reported as offline",
            path,
            portable(name),
        )
