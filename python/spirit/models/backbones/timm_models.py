"""timm's image models. Its vision transformers, DINOv3 among them, are cut at a block."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import RotaryEmbeddingDinoV3
from timm.models import Eva, VisionTransformer
from torch import Tensor

from spirit.config.schema import Model
from spirit.errors import InputError, MissingPrerequisites, Prerequisite, first_line, suggestion
from spirit.models.backbones.alternatives import ROLE, cures
from spirit.models.backbones.base import Backbone, WholeImageBackbone
from spirit.models.backbones.rotary import AUGMENTATIONS, Rotary
from spirit.models.card import Architecture
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.models.pretrained.downloads import WEIGHTS, Address, Repository, Source
from spirit.models.pretrained.revisions import pinned

_PERIODS = "rope_embed.periods"


class CutTransformer(Backbone):
    net: Any

    def __init__(self, net: Any, architecture: Architecture, size: tuple[int, int]) -> None:
        super().__init__(net, net.blocks, architecture)
        self.width = net.embed_dim
        self.grid = net.patch_embed.dynamic_feat_size(size)
        if isinstance(getattr(net, "rope", None), RotaryEmbeddingDinoV3):
            net.rope = Rotary(net.rope, self.grid, architecture.options, _is_dinov3(architecture))
        for name in ("fc_norm", "attn_pool"):
            if getattr(net, name, None) is not None:
                getattr(net, name).requires_grad_(False)

    def lower(self, pixels: Tensor) -> Tensor:
        images = super().lower(pixels)
        if not self.frozen_blocks:
            return images
        return self._through(self._embed(images), slice(self.frozen_blocks))

    def upper(self, hidden: Tensor) -> Tensor:
        tokens = hidden if self.frozen_blocks else self._embed(hidden)
        tokens = self.net.norm(self._through(tokens, slice(self.frozen_blocks, None)))
        return self.tokens_as_grid(tokens, *self.grid)

    def _embed(self, images: Tensor) -> Tensor:
        tokens = self.net._pos_embed(self.net.patch_embed(images))
        return self.net.norm_pre(tokens[0] if isinstance(self.net, Eva) else tokens)

    def _through(self, tokens: Tensor, blocks: slice) -> Tensor:
        rope = getattr(self.net, "rope", None)
        extra = {}
        if rope is not None:
            extra["rope"] = rope.get_embed(self.grid if self.net.dynamic_img_size else None)
        for block in self.blocks[blocks]:
            # Meta's code draws anew for each block. Frozen blocks are never in training mode.
            if isinstance(rope, Rotary) and rope.augments and block.training:
                tokens = block(tokens, rope=rope.draw_embed())
            else:
                tokens = block(tokens, **extra)
        return tokens


class WholeTimm(WholeImageBackbone):
    net: Any

    def __init__(self, net: Any, architecture: Architecture, size: tuple[int, int]) -> None:
        stages = [net.get_submodule(info["module"]) for info in getattr(net, "feature_info", [])]
        blocks = [stage for stage in stages if list(stage.parameters())]
        super().__init__(net, blocks or [net], architecture)
        self.probe(size)

    def upper(self, hidden: Tensor) -> Tensor:
        features = self.net.forward_features(hidden)
        if getattr(self.net, "output_fmt", None) == "NHWC":
            return features.permute(0, 3, 1, 2)
        patch = getattr(getattr(self.net, "patch_embed", None), "patch_size", None)
        return self.as_grid(features, hidden.shape[2:], patch[0] if type(patch) is tuple else patch)


def _about(model: Model) -> tuple[str, Any]:
    """Return timm's name of a backbone, and its description of the published weights."""
    name = model.backbone.removeprefix("timm/")
    _check_known(name)
    try:
        return name, timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise InputError(f"model.backbone: {first_line(error)}") from None


def sources(model: Model) -> list[Source]:
    name, about = _about(model)
    if model.backbone_weights or not model.pretrained:
        return []
    if about.hf_hub_id:
        files: tuple[str, ...] = WEIGHTS
        if file := about.hf_hub_filename:
            # timm prefers a file's twin in safetensors, which open_clip names in its own way.
            twin = file.replace("pytorch_model", "model").removesuffix(".bin") + ".safetensors"
            files = (twin, file) if file.endswith(".bin") else (file,)
        return [Repository(about.hf_hub_id, ROLE, cures(model), files)]
    if about.url:
        return [Address(about.url, ROLE, cures(model))]
    raise MissingPrerequisites(
        Prerequisite(name, f"{name}: timm has no published weights for it.", cures(model))
    )


def create(model: Model, size: tuple[int, int]) -> Backbone:
    name, about = _about(model)
    options = ({"img_size": list(size)} if about.fixed_input_size else {}) | model.backbone_options
    architecture = Architecture(
        library="timm", name=name, options=options, mean=about.mean, std=about.std
    )
    for source in sources(model):
        revision = pinned(source.name) if isinstance(source, Repository) else None
        overlay = {"hf_hub_id": f"{source.name}@{revision}"} if revision else None
        with source.loading():
            net = timm_network(architecture, pretrained=True, overlay=overlay)
        return _wrap(net, architecture, size)
    net = timm_network(architecture, pretrained=False)
    periods = _load_file(net, model.backbone_weights) if model.backbone_weights else None
    return _wrap(net, architecture, size, periods)


def rebuild(architecture: Architecture, size: tuple[int, int]) -> Backbone:
    _check_known(architecture.name)
    return _wrap(timm_network(architecture, pretrained=False), architecture, size)


def _check_known(name: str) -> None:
    if not timm.is_model(name):
        hint = suggestion(name, timm.list_models())
        raise InputError(f"model.backbone: timm {timm.__version__} has no model {name}{hint}")


def _is_dinov3(architecture: Architecture) -> bool:
    return "dinov3" in architecture.name


def timm_network(
    architecture: Architecture, pretrained: bool, overlay: dict[str, str] | None = None
) -> Any:
    # The options come from files, and these would make timm read or fetch others.
    if {"checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay"} & set(architecture.options):
        raise InputError("model.backbone_options cannot name weights; use model.backbone_weights")
    options = {k: tuple(v) if isinstance(v, list) else v for k, v in architecture.options.items()}
    if _is_dinov3(architecture) and architecture.name.startswith("vit_"):
        # `Rotary` applies these, and older releases of timm do not know them.
        options = {key: value for key, value in options.items() if key not in AUGMENTATIONS}
    try:
        return timm.create_model(
            architecture.name,
            pretrained=pretrained,
            pretrained_cfg_overlay=overlay,
            num_classes=0,
            **options,
        )
    except (TypeError, AssertionError) as error:
        raise InputError(f"{architecture.name} refuses {options}: {first_line(error)}") from None


def _load_file(net: Any, path: Path) -> Tensor | None:
    """Load through timm's own conversion, and return the RoPE periods that it drops."""
    state = read_tensors(path)
    convert = getattr(sys.modules[type(net).__module__], "checkpoint_filter_fn", lambda s, _: s)
    heads = net.pretrained_cfg.get("classifier") or ()
    dropped = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    without_classifier = {k: v for k, v in convert(state, net).items() if not k.startswith(dropped)}
    load_strictly(net, without_classifier, path)
    return state.get(_PERIODS)


def _wrap(
    net: Any, architecture: Architecture, size: tuple[int, int], periods: Tensor | None = None
) -> Backbone:
    if _is_dinov3(architecture) and getattr(net, "rope", None) is not None:
        # DINOv3 was trained with its periods rounded to bf16; timm computes them in fp32.
        rounded = net.rope.periods.to(torch.bfloat16) if periods is None else periods
        net.rope.register_buffer("periods", rounded.float(), persistent=True)
    cut = type(net) in (VisionTransformer, Eva) and hasattr(net.patch_embed, "dynamic_feat_size")
    if cut and not getattr(net, "rope_mixed", False):
        return CutTransformer(net, architecture, size)
    return WholeTimm(net, architecture, size)
