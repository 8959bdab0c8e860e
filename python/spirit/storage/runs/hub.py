"""Models on the Hugging Face Hub, named as `hf://owner/name` or `hf://owner/name@revision`."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import hf_hub_download

from spirit.config.plugins import file_of
from spirit.config.plugins.trust import CODE_FOLDER
from spirit.models.card import read_card
from spirit.models.pretrained.downloads import Repository
from spirit.models.pretrained.revisions import pin, pinned, pinning

WEIGHTS = "weights.safetensors"


def download(name: str) -> Path:
    """Return a model's weights in the hub's cache, with any code beside them. None of it is run."""
    repository, _, asked = name.partition("@")
    revision = pinned(f"hf://{name}") or asked or "main"
    source = Repository(repository, "the model", (), (WEIGHTS,))
    with pinning({repository: revision}), source.loading():
        weights = Path(hf_hub_download(repository, WEIGHTS, revision=revision))
        # The cache keeps a file at snapshots/COMMIT/FILE.
        commit = weights.parent.name
        for file in filter(None, map(file_of, read_card(weights).code_names)):
            hf_hub_download(repository, f"{CODE_FOLDER}/{file.name}", revision=commit)
    pin(f"hf://{name}", commit)
    return weights
