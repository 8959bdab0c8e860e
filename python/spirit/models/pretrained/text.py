"""Class prompts as embeddings (Eq. 4). They are encoded once, and kept in the weights file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spirit.errors import InputError, MissingPrerequisites, some
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.models.pretrained.downloads import (
    Address,
    LocalFile,
    Repository,
    Source,
    Unnamed,
    transformers_source,
)
from spirit.models.pretrained.revisions import pinned

OPEN_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DINOTXT_FILE = "dinov3_vitl16_dinotxt_vision_head_and_text_encoder-a442d8f5.pth"
_ROLE = "the text model"
DINOTXT = {
    "context_length": 77,
    "vocab_size": 49408,
    "width": 1280,
    "heads": 20,
    "layers": 24,
    "output_dim": 2048,
}
_RENAMED = {
    r"^backbone\.blocks\.": "transformer.resblocks.",
    r"^backbone\.": "",
    r"attention_norm": "ln_1",
    r"attention\.qkv\.weight": "attn.in_proj_weight",
    r"attention\.proj": "attn.out_proj",
    r"ffn_norm": "ln_2",
    r"feed_forward\.fc1": "mlp.c_fc",
    r"feed_forward\.fc2": "mlp.c_proj",
}


def text_source(text: str, weights: Path | None) -> Source:
    """Return what `encode_classes` reads or downloads."""
    stand_in = (
        "--set model.text=learned" if text == OPEN_MODEL else f"--set model.text={OPEN_MODEL}"
    )
    cures: tuple[str, ...] = (f"Without it, and with no permission: {stand_in}",)
    if text == "dinotxt":
        cures = (
            "To get it: it is gated. Request dino.txt for ViT-L/16 through the link at "
            "https://github.com/facebookresearch/dinov3",
            f"Then name the file, {DINOTXT_FILE}: --set model.text_weights=FILE",
            *cures,
            "The config `allcenters-open` is the paper's recipe on open weights",
        )
        role = "the paper's text tower, dino.txt,"
        if weights:
            return LocalFile(str(weights), f"{role} named in model.text_weights,", cures)
        return Unnamed("model.text_weights", role, cures)
    if text.startswith("open_clip:"):
        return _open_clip_source(text.removeprefix("open_clip:"), cures)
    return transformers_source(text, _ROLE, cures)


def _open_clip_source(name: str, cures: tuple[str, ...]) -> Source:
    import open_clip

    architecture, _, tag = name.partition("/")
    if not tag:
        raise InputError("model.text must be like open_clip:ViT-B-32/laion2b_s34b_b79k")
    if not (about := open_clip.get_pretrained_cfg(architecture, tag)):
        if Path(tag).is_file():
            return LocalFile(tag, _ROLE, cures)
        tags = some(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise InputError(
            f"model.text: open_clip has no weights {tag} for {architecture}: it has {tags}"
        )
    if not about.get("hf_hub"):
        return Address(about["url"], _ROLE, cures)
    repository, _, file = about["hf_hub"].rpartition("/")
    files = (file,) if file else ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
    return Repository(repository, _ROLE, cures, files)


@torch.no_grad()
def encode_classes(text: str, weights: Path | None, names: Sequence[str]) -> Tensor:
    """Return [classes, D] from the text model `text`, with entries of unit mean square."""
    source = text_source(text, weights)
    if prerequisite := source.missing():
        raise MissingPrerequisites(prerequisite)
    prompts = [f"a photo of {name.replace('_', ' ')}" for name in names]
    with source.loading():
        if text == "dinotxt":
            embeddings = _dinotxt(Path(source.name), prompts)
        elif text.startswith("open_clip:"):
            embeddings = _open_clip(text.removeprefix("open_clip:"), source.download(), prompts)
        else:
            embeddings = _hugging_face(source.name, prompts)
    return normalize(embeddings.float(), dim=1) * embeddings.shape[1] ** 0.5


def convert_dinotxt(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the text tower in Meta's file to open_clip's `TextTransformer`."""
    converted = {}
    for key, value in state.items():
        if key == "text_model.head.linear_projection.weight":
            converted["text_projection"] = value.T
        elif key.startswith("text_model."):
            key = key.removeprefix("text_model.")
            for pattern, name in _RENAMED.items():
                key = re.sub(pattern, name, key)
            converted[key] = value
            if key.endswith("in_proj_weight"):
                converted[key.replace("_weight", "_bias")] = torch.zeros(len(value))
    return converted


def _dinotxt(path: Path, prompts: list[str]) -> Tensor:
    import open_clip

    tower = open_clip.transformer.TextTransformer(**DINOTXT).eval()
    load_strictly(tower, convert_dinotxt(read_tensors(path)), path)
    return tower(open_clip.tokenize(prompts))


def _open_clip(name: str, path: Path, prompts: list[str]) -> Tensor:
    import open_clip

    architecture = name.partition("/")[0]
    clip = open_clip.create_model(
        architecture, str(path), require_pretrained=True, weights_only=True
    )
    return clip.eval().encode_text(open_clip.get_tokenizer(architecture)(prompts))


def _hugging_face(name: str, prompts: list[str]) -> Tensor:
    """Average the tokens of each prompt, which goes in alone and so needs no padding."""
    from transformers import AutoTokenizer

    from spirit.models.backbones.hugging_face import load_pretrained

    net = load_pretrained(name).eval()
    encoder = (
        net.get_encoder() if net.config.is_encoder_decoder else getattr(net, "text_model", net)
    )
    tokenizer = AutoTokenizer.from_pretrained(
        name, revision=pinned(name) or "main", trust_remote_code=False
    )
    states = [encoder(**tokenizer(p, return_tensors="pt")).last_hidden_state for p in prompts]
    return torch.cat([state.mean(dim=1) for state in states])
