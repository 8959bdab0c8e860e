"""Backbones from timm, transformers and the video libraries, behind one interface.

An image model of timm or Hugging Face needs no code here. `base.py` is the interface. Each source
of backbones has a module with `sources`, `create` and usually `rebuild`, and this file chooses
among them. A new source is one more such module.
"""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from types import ModuleType

from spirit.config.plugins import is_code
from spirit.config.plugins.registries import VIDEO_BACKBONES
from spirit.config.schema import Model
from spirit.models.backbones.alternatives import ROLE
from spirit.models.backbones.base import Backbone
from spirit.models.backbones.given import GivenFeatures
from spirit.models.card import Architecture
from spirit.models.pretrained.downloads import LocalFile, Source

SURGICAL_BACKBONES = ("surgenetxl", "lemonfm")
Size = tuple[int, int]

# Each library takes seconds to import, so only the one in use is.


def _library(model: Model) -> ModuleType:
    """Return the module that makes a config's backbone."""
    name = model.backbone.removeprefix("timm/")
    if is_code(name):
        module = "custom"
    elif name in VIDEO_BACKBONES:
        module = "video"
    elif model.backbone in SURGICAL_BACKBONES:
        module = "surgical"
    elif "/" in name or Path(name, "config.json").is_file():
        module = "hugging_face"
    else:
        module = "timm_models"
    return import_module(f"{__name__}.{module}")


def create_backbone(model: Model, size: Size, clip_len: int) -> Backbone:
    """Make the backbone that a config names, with its published weights if asked."""
    if model.backbone in VIDEO_BACKBONES:
        return _library(model).create(model, size, clip_len)
    return _library(model).create(model, size)


def backbone_sources(model: Model) -> list[Source]:
    """Return what `create_backbone` reads or downloads."""
    sources = _library(model).sources(model)
    if path := model.backbone_weights:
        cure = "It is named in model.backbone_weights; without that key, it is downloaded"
        sources.append(LocalFile(str(path), ROLE, (cure,)))
    return sources


def rebuild_backbone(architecture: Architecture, size: Size) -> Backbone:
    """Make a backbone with random weights, without the network."""
    if architecture.library == "features":
        return GivenFeatures(architecture)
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
