"""Backbones from timm, transformers and the video libraries, behind one interface."""

from __future__ import annotations

from pathlib import Path

from spirit.config.schema import Model
from spirit.models.backbones.base import Backbone
from spirit.models.card import Architecture
from spirit.plugins import is_code
from spirit.registries import VIDEO_BACKBONES

SURGICAL_BACKBONES = ("surgenetxl", "lemonfm")
Size = tuple[int, int]

# Each library takes seconds to import, so only the one in use is.


def create_backbone(model: Model, size: Size, clip_len: int) -> Backbone:
    """Make the backbone that a config names, with its published weights if asked."""
    name = model.backbone.removeprefix("timm/")
    if is_code(name):
        from spirit.models.backbones import custom

        return custom.create(model, size)
    if name in VIDEO_BACKBONES:
        from spirit.models.backbones import video

        return video.create(model, size, clip_len)
    if model.backbone in SURGICAL_BACKBONES:
        from spirit.models.backbones import surgical

        return surgical.create(model, size)
    if "/" in name or Path(name, "config.json").is_file():
        from spirit.models.backbones import hugging_face

        return hugging_face.create(model, size)
    from spirit.models.backbones import timm_models

    return timm_models.create(model, size)


def rebuild_backbone(architecture: Architecture, size: Size) -> Backbone:
    """Make a backbone with random weights, without the network."""
    if architecture.library == "custom":
        from spirit.models.backbones import custom

        return custom.CustomBackbone(architecture, size)
    if architecture.library == "video":
        from spirit.models.backbones import video

        return video.rebuild(architecture, size)
    if architecture.library == "transformers":
        from spirit.models.backbones import hugging_face

        return hugging_face.rebuild(architecture, size)
    if architecture.name in SURGICAL_BACKBONES:
        from spirit.models.backbones import surgical

        return surgical.rebuild(architecture, size)
    from spirit.models.backbones import timm_models

    return timm_models.rebuild(architecture, size)
