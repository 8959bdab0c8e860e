"""The phase paper's clip backbones, each with its Kinetics-400 classifier taken off."""

from __future__ import annotations

from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from spirit.config.schema import Model
from spirit.errors import InputError, first_line
from spirit.models.backbones.alternatives import ROLE, cures
from spirit.models.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone
from spirit.models.card import Architecture
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.models.pretrained.downloads import Address, Repository, Source
from spirit.storage.versions import require_extra

_KINETICS = {"mean": (0.45, 0.45, 0.45), "std": (0.225, 0.225, 0.225)}
_IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_PYTORCHVIDEO = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/"
_TIMESFORMER = "facebook/timesformer-base-finetuned-k400"


class VideoBackbone(Backbone):
    net: Any
    sees_clips = True

    @classmethod
    def published(cls, cures: tuple[str, ...]) -> Source:
        """Return where the Kinetics-400 checkpoint is."""
        raise NotImplementedError

    def read(self, source: Source) -> dict[str, Any]:
        return read_tensors(source.download())

    def convert(self, state: dict[str, Any]) -> dict[str, Tensor]:
        """Drop a published checkpoint's wrapping and classifier."""
        raise NotImplementedError


class I3D(VideoBackbone):
    """The ResNet-50 form. Pooling is adaptive, where pytorchvideo's is for one clip shape."""

    BUILDER = "i3d_r50"
    FILE = "I3D_8x8_R50.pyth"
    HEAD_BLOCKS = 1
    width = 2048

    def __init__(self, architecture: Architecture) -> None:
        require_extra("pytorchvideo", architecture.name)
        # fvcore, on import, scripts a loss that is not used; newer torch has no TorchScript.
        with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
            from pytorchvideo.models import hub
        net = getattr(hub, self.BUILDER)(**architecture.options)
        self.head_key = f"blocks.{len(net.blocks) - 1}."
        net.blocks = net.blocks[: -self.HEAD_BLOCKS]
        # The stem goes with the first stage.
        super().__init__(net, [b for b in net.blocks[1:] if list(b.parameters())], architecture)

    def clips(self, frames: Tensor) -> Tensor:
        return self.net(frames.transpose(1, 2)).mean(dim=(2, 3, 4))

    @classmethod
    def published(cls, cures: tuple[str, ...]) -> Source:
        return Address(_PYTORCHVIDEO + cls.FILE, ROLE, cures)

    def convert(self, state: dict[str, Any]) -> dict[str, Tensor]:
        state = state.get("model_state", state)
        return {key: value for key, value in state.items() if not key.startswith(self.head_key)}


class SlowFast(I3D):
    """The slow pathway sees every fourth frame, ending with the last."""

    BUILDER = "slowfast_r50"
    FILE = "SLOWFAST_8x8_R50.pyth"
    HEAD_BLOCKS = 2
    width = 2304

    def clips(self, frames: Tensor) -> Tensor:
        fast = frames.transpose(1, 2)
        pathways = self.net([fast[:, :, 3::4], fast])
        return torch.cat([pathway.mean(dim=(2, 3, 4)) for pathway in pathways], dim=1)


class Swin3D(VideoBackbone):
    def __init__(self, architecture: Architecture) -> None:
        from torchvision.models.video import SwinTransformer3d

        base = {"embed_dim": 128, "depths": [2, 2, 18, 2], "num_heads": [4, 8, 16, 32]}
        net = SwinTransformer3d([2, 4, 4], window_size=[8, 7, 7], **(base | architecture.options))
        net.head = nn.Identity()
        # Its four stages alternate with the merging of patches.
        super().__init__(net, list(net.features)[::2], architecture)
        self.width = net.num_features

    def clips(self, frames: Tensor) -> Tensor:
        return self.net(frames.transpose(1, 2))

    @classmethod
    def published(cls, cures: tuple[str, ...]) -> Source:
        from torchvision.models.video import Swin3D_B_Weights

        return Address(Swin3D_B_Weights.KINETICS400_V1.url, ROLE, cures)

    def convert(self, state: dict[str, Any]) -> dict[str, Tensor]:
        return {key: value for key, value in state.items() if not key.startswith("head.")}


class TimeSformer(VideoBackbone):
    def __init__(self, architecture: Architecture) -> None:
        from transformers import TimesformerConfig, TimesformerModel

        net = TimesformerModel(TimesformerConfig(**architecture.options))
        super().__init__(net, list(net.encoder.layer), architecture)
        self.width = net.config.hidden_size

    def clips(self, frames: Tensor) -> Tensor:
        return self.net(frames).last_hidden_state[:, 0]

    @classmethod
    def published(cls, cures: tuple[str, ...]) -> Source:
        return Repository(_TIMESFORMER, ROLE, cures)

    def read(self, source: Source) -> dict[str, Any]:
        from spirit.models.backbones.hugging_face import load_pretrained

        return load_pretrained(source.name).state_dict()

    def convert(self, state: dict[str, Any]) -> dict[str, Tensor]:
        state = {
            k.removeprefix("timesformer."): v for k, v in state.items() if "classifier" not in k
        }
        if (times := state.get("embeddings.time_embeddings")) is not None:
            frames = self.net.config.num_frames
            state["embeddings.time_embeddings"] = nn.functional.interpolate(times.mT, frames).mT
        return state


_KINDS: dict[str, Any] = {
    "i3d": I3D,
    "slowfast": SlowFast,
    "swin3d": Swin3D,
    "timesformer": TimeSformer,
}


def sources(model: Model) -> list[Source]:
    if model.backbone_weights or not model.pretrained:
        return []
    return [_KINDS[model.backbone].published(cures(model))]


def create(model: Model, size: tuple[int, int], clip_len: int) -> Backbone:
    name, options = model.backbone, model.backbone_options
    if (name == "slowfast" and clip_len % 4) or (name == "i3d" and clip_len < 2):
        raise InputError(
            "data.clip_len must be a multiple of 4 for slowfast, and 2 or more for i3d"
        )
    if name == "timesformer":
        if size[0] != size[1]:
            raise InputError("timesformer needs a square data.size")
        options = {"num_frames": clip_len, "image_size": size[0]} | options
    pixels = _IMAGENET if name == "swin3d" else _KINETICS
    backbone = rebuild(Architecture(library="video", name=name, options=options, **pixels), size)
    if model.backbone_weights:
        state = read_tensors(model.backbone_weights)
    elif model.pretrained:
        (source,) = sources(model)
        with source.loading():
            state = backbone.read(source)
    else:
        return backbone
    load_strictly(backbone.net, backbone.convert(state), model.backbone_weights or name)
    return backbone


def rebuild(architecture: Architecture, size: tuple[int, int]) -> VideoBackbone:
    if architecture.name not in _KINDS or "pretrained" in architecture.options:
        raise InputError(f"{architecture.name} with {architecture.options} is no video backbone")
    try:
        return _KINDS[architecture.name](architecture)
    except TypeError as error:
        raise InputError(f"model.backbone_options: {first_line(error)}") from None
