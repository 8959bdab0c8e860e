"""Two foundation models for surgery, as timm's networks with their makers' weights.

SurgeNetXL (Jaspers et al., 2025) is a CAFormer-S18 with ReLU in place of StarReLU. LemonFM (Che et
al., 2025) is torchvision's ConvNeXt-L. Both were trained by DINO, whose teacher is the model.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import metaformer
from torch import Tensor, nn

from spirit.config.schema import Model
from spirit.errors import InputError
from spirit.models.backbones.alternatives import ROLE, cures
from spirit.models.backbones.base import Backbone
from spirit.models.backbones.timm_models import WholeTimm, timm_network
from spirit.models.card import Architecture
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.models.pretrained.downloads import Repository

NETWORKS = {"surgenetxl": "caformer_s18", "lemonfm": "convnext_large"}
# The repository on Hugging Face, and the file in it.
PUBLISHED = {
    "surgenetxl": ("TimJaspersTue/SurgeNetModels", "SurgeNetXL_checkpoint_epoch0050_teacher.pth"),
    "lemonfm": ("visurg/LemonFM", "lemonfm.pth"),
}
# What a whole DINO checkpoint holds besides tensors: its arguments, and rates as NumPy's numbers.
_SCALAR = np.float64(0).__reduce__()[0]
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.dtype,
    type(np.dtype(np.float64)),
    (_SCALAR, "numpy.core.multiarray.scalar"),
    (_SCALAR, "numpy._core.multiarray.scalar"),
]
# torchvision's names of a ConvNeXt block's layers, and timm's.
_BLOCK_LAYERS = {
    "block.0": "conv_dw",
    "block.2": "norm",
    "block.3": "mlp.fc1",
    "block.5": "mlp.fc2",
    "layer_scale": "gamma",
}


class PooledNorm(WholeTimm):
    """A network whose last norm comes after pooling.

    Every position is normalised by the statistics of the pooled vector. So the mean token is the
    makers' feature, and a head that wants the grid still has one.
    """

    def upper(self, hidden: Tensor) -> Tensor:
        grid, norm = super().upper(hidden).float(), self.net.head.norm
        pooled = grid.mean(dim=(2, 3), keepdim=True)
        variance, mean = torch.var_mean(pooled, dim=1, correction=0, keepdim=True)
        scale = norm.weight[:, None, None] * (variance + norm.eps).rsqrt()
        return (grid - mean) * scale + norm.bias[:, None, None]


def sources(model: Model) -> list[Repository]:
    if model.backbone_weights or not model.pretrained:
        return []
    repository, file = PUBLISHED[model.backbone]
    return [Repository(repository, ROLE, cures(model), (file,))]


def create(model: Model, size: tuple[int, int]) -> Backbone:
    architecture = Architecture(
        library="timm",
        name=model.backbone,
        options=model.backbone_options,
        mean=IMAGENET_DEFAULT_MEAN,
        std=IMAGENET_DEFAULT_STD,
    )
    backbone, path = rebuild(architecture, size), model.backbone_weights
    for source in sources(model):
        with source.loading():
            path = source.download()
    if path:
        _load_file(backbone.net, model.backbone, path)
    return backbone


def rebuild(architecture: Architecture, size: tuple[int, int]) -> Backbone:
    named = architecture.model_copy(update={"name": NETWORKS[architecture.name]})
    net = timm_network(named, pretrained=False)
    for parent in list(net.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, metaformer.StarReLU):
                setattr(parent, name, nn.ReLU())
    return PooledNorm(net, architecture, size)


def _load_file(net: nn.Module, name: str, path: Path) -> None:
    """Load the teacher's backbone, from a whole checkpoint or from a file of that alone."""
    with torch.serialization.safe_globals(_PLAIN_DATA):
        content = read_tensors(path)
    teacher = content["teacher"] if isinstance(content.get("teacher"), dict) else content
    state = {re.sub(r"^(module\.)?(backbone\.)?", "", key): value for key, value in teacher.items()}
    state = {key: value for key, value in state.items() if not key.startswith("head.")}
    if name == "lemonfm":
        state = {_timm_name(key): value for key, value in state.items()}
        state |= {key: value.flatten() for key, value in state.items() if key.endswith(".gamma")}
    else:
        try:
            state = metaformer.checkpoint_filter_fn(state, net)
        except KeyError as error:
            raise InputError(
                f"{path}: does not fit the model: it has no place for {error}"
            ) from None
    load_strictly(net, state, path)


def _timm_name(key: str) -> str:
    """Rename a weight of torchvision's ConvNeXt, in which downsampling and blocks alternate."""
    if not (found := re.fullmatch(r"features\.(\d+)\.(\d+)\.(.+)", key)):
        return key.replace("classifier.0.", "head.norm.")
    stage, is_blocks = divmod(int(found[1]), 2)
    layer, rest = found[2], found[3]
    if not is_blocks:
        return f"stages.{stage}.downsample.{layer}.{rest}" if stage else f"stem.{layer}.{rest}"
    for theirs, timms in _BLOCK_LAYERS.items():
        rest = rest.replace(theirs, timms)
    return f"stages.{stage}.blocks.{layer}.{rest}"
