"""Models on the Hugging Face Hub, named as `hf://owner/name` or `hf://owner/name@revision`."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import hf_hub_download

from spirit.config.plugins import file_of
from spirit.config.plugins.trust import CODE_FOLDER
from spirit.models.card import read_card
from spirit.models.downloads import Repository

WEIGHTS = "weights.safetensors"


def download(name: str) -> Path:
    """Return a model's weights in the hub's cache, with any code beside them. None of it is run."""
    repository, _, revision = name.partition("@")
    with Repository(repository, "the model", (), (WEIGHTS,)).loading():
        weights = Path(hf_hub_download(repository, WEIGHTS, revision=revision or None))
        for file in filter(None, map(file_of, read_card(weights).code_names)):
            # The cache keeps a file at snapshots/COMMIT/FILE.
            hf_hub_download(repository, f"{CODE_FOLDER}/{file.name}", revision=weights.parent.name)
    return weights
