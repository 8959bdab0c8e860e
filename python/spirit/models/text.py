"""Class prompts as embeddings (Eq. 4). They are encoded once, and kept in the weights file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spirit.errors import InputError
from spirit.models.foreign import fetching, load_strictly, read_tensors

OPEN_MODEL = "--set model.text=sentence-transformers/all-MiniLM-L6-v2"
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


def check_text_source(text: str, weights: Path | None) -> None:
    """Say what is missing before anything is downloaded."""
    if text == "dinotxt" and not (weights and weights.is_file()):
        raise InputError(
            f"{weights or 'model.text_weights'}: the paper's text tower is missing. "
            "It is gated: request the dino.txt weights for ViT-L/16 through the link at "
            "https://github.com/facebookresearch/dinov3, then --set model.text_weights=FILE. "
            f"To use an open text model instead: {OPEN_MODEL}"
        )
    if text.startswith("open_clip:") and "/" not in text:
        raise InputError("model.text must be like open_clip:ViT-B-32/laion2b_s34b_b79k")


@torch.no_grad()
def encode_classes(text: str, weights: Path | None, names: Sequence[str]) -> Tensor:
    """Return [classes, D] from the text model `text`, with entries of unit mean square."""
    check_text_source(text, weights)
    prompts = [f"a photo of {name.replace('_', ' ')}" for name in names]
    with fetching(text, f"Check model.text; an open model is {OPEN_MODEL}"):
        if text == "dinotxt" and weights:
            embeddings = _dinotxt(weights, prompts)
        elif text.startswith("open_clip:"):
            embeddings = _open_clip(text.removeprefix("open_clip:"), prompts)
        else:
            embeddings = _hugging_face(str(Path(text).expanduser()), prompts)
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


def _open_clip(name: str, prompts: list[str]) -> Tensor:
    import open_clip

    architecture, _, tag = name.partition("/")
    clip = open_clip.create_model(architecture, tag, require_pretrained=True, weights_only=True)
    return clip.eval().encode_text(open_clip.get_tokenizer(architecture)(prompts))


def _hugging_face(name: str, prompts: list[str]) -> Tensor:
    """Average the tokens of each prompt, which goes in alone and so needs no padding."""
    from transformers import AutoTokenizer

    from spirit.models.backbones.hugging_face import load_pretrained

    net = load_pretrained(name).eval()
    encoder = (
        net.get_encoder() if net.config.is_encoder_decoder else getattr(net, "text_model", net)
    )
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    states = [encoder(**tokenizer(p, return_tensors="pt")).last_hidden_state for p in prompts]
    return torch.cat([state.mean(dim=1) for state in states])
