"""Image models from transformers."""

from __future__ import annotations

import inspect
import json
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from spirit.config.plugins.registries import VIDEO_BACKBONES
from spirit.config.schema import Model
from spirit.errors import InputError, first_line, some
from spirit.models.backbones.alternatives import ROLE, stand_in
from spirit.models.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, WholeImageBackbone
from spirit.models.card import Architecture
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.models.pretrained.downloads import WEIGHTS, Source, transformers_source
from spirit.models.pretrained.revisions import pinned


class HuggingFace(WholeImageBackbone):
    net: Any

    def __init__(self, net: Any, architecture: Architecture, size: tuple[int, int]) -> None:
        # ViT-MAE shuffles and drops its patches.
        accepted = inspect.signature(net.forward).parameters
        if "pixel_values" not in accepted or net.config.model_type == "vit_mae":
            raise InputError(f"{architecture.name}: is not an image model that gives a patch grid")
        lists = (module for module in net.modules() if isinstance(module, nn.ModuleList))
        super().__init__(net, list(next(lists, [net])), architecture)
        self.extra = {key: True for key in ("interpolate_pos_encoding",) if key in accepted}
        try:
            self.probe(size)
        except (ValueError, RuntimeError, TypeError, AttributeError) as error:
            raise InputError(
                f"{architecture.name}: does not take images of data.size = {list(size)} "
                f"({first_line(error)})"
            ) from None

    def upper(self, hidden: Tensor) -> Tensor:
        features = self.net(pixel_values=hidden, **self.extra).last_hidden_state
        return self.as_grid(
            features, hidden.shape[2:], getattr(self.net.config, "patch_size", None)
        )


def load_pretrained(name: str, config: Any = None) -> Any:
    """Load a model, refusing one that would be partly random. Poolers are never used."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    net, report = AutoModel.from_pretrained(
        name,
        config=config,
        revision=pinned(name) or "main",
        dtype=torch.float32,
        weights_only=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise InputError(f"{name}: has no weights for {some(missing, 3)}")
    return net


def sources(model: Model) -> list[Source]:
    """Even without its weights, a model needs its description."""
    files = WEIGHTS if model.pretrained and not model.backbone_weights else ("config.json",)
    folder = "Or name a folder that holds the model: --set model.backbone=FOLDER"
    return [transformers_source(model.backbone, ROLE, (folder, *stand_in(model)), files)]


def create(model: Model, size: tuple[int, int]) -> Backbone:
    (source,) = sources(model)
    name, revision = source.name, pinned(source.name) or "main"
    with source.loading():
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        config = getattr(config, "vision_config", config)
        if any(hasattr(config, key) for key in ("num_frames", "frames_per_clip", "tubelet_size")):
            raise InputError(
                f"{name}: is a video model, and only image models are taken from Hugging Face. "
                f"Choose one of {', '.join(VIDEO_BACKBONES)}, or save its features yourself and "
                "name their folder in data.features"
            )
        config.update(model.backbone_options)
        pixels, _ = transformers.ImageProcessingMixin.get_image_processor_dict(
            name, revision=revision
        )
        if model.pretrained and not model.backbone_weights:
            net = load_pretrained(name, config)
        else:
            net = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    if model.backbone_weights:
        load_strictly(net, read_tensors(model.backbone_weights), model.backbone_weights)
    # Left out: the class names of a classifier that is not used, and a path on this machine.
    options = json.loads(config.to_json_string(use_diff=False))
    options = {
        k: v for k, v in options.items() if k not in ("id2label", "label2id", "_name_or_path")
    }
    architecture = Architecture(
        library="transformers",
        name=model.backbone,
        options=options,
        mean=pixels.get("image_mean", IMAGENET_MEAN),
        std=pixels.get("image_std", IMAGENET_STD),
    )
    return HuggingFace(net, architecture, size)


def rebuild(architecture: Architecture, size: tuple[int, int]) -> Backbone:
    # Keys that choose code, such as an attention kernel from the Hub, are not taken from a file.
    options = {
        key: value
        for key, value in architecture.options.items()
        if not key.startswith("_") and not key.endswith(("_implementation", "auto_map"))
    }
    try:
        config = AutoConfig.for_model(**options)
        net = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    except Exception as error:
        cause = f"could not be loaded ({first_line(error)}). Upgrade transformers"
        raise InputError(f"{architecture.name}: {cause}") from None
    return HuggingFace(net, architecture, size)
