"""The two published networks that hiding asks about a picture. Neither is trained further."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize
from transformers import PreTrainedTokenizerFast

from spirit.models.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from spirit.models.backbones.hugging_face import load_pretrained
from spirit.models.pretrained.downloads import transformers_source
from spirit.storage.cache import digest
from spirit.storage.cache.notes import read_note, write_note
from spirit.study.hiding.pictures import Floats
from spirit.study.hiding.prompts import INSIDE_PROMPTS, OUTSIDE_PROMPTS
from spirit.training.runtime.devices import Device, runtime_of

_ROLE = "a model that finds out-of-body frames"
_CURES = ("Or add --show-out-of-body, and keep the pictures as private as the recordings",)
SIGLIP = transformers_source("google/siglip-base-patch16-224", _ROLE, _CURES)
DINOV2 = transformers_source("facebook/dinov2-small", _ROLE, _CURES)
# SigLIP was trained on texts that are padded to this many tokens.
TEXT_LENGTH = 64
# Nine of DINOv2's patches.
DINOV2_SIDE = 126


class Networks:
    """SigLIP says what a picture shows. DINOv2, ten times as fast, says which pictures are alike.

    Both take pictures [224, 224, 3] from 0 to 1, and are loaded when they are first asked.
    """

    def __init__(self, device: Device) -> None:
        self._place = device.place
        self._dtype = torch.bfloat16 if device.bf16 or device.bf16_when_frozen else torch.float32

    @torch.no_grad()
    def inside_score(self, picture: Floats) -> float:
        """Return SigLIP's mean logit for the inside of the body, less that for other things."""
        pixels = self._batch([picture]) * 2 - 1
        embedding = self._siglip.vision_model(pixels.to(self._dtype)).pooler_output
        return float(normalize(embedding.float())[0] @ self._towards_inside)

    @torch.no_grad()
    def embed(self, pictures: Sequence[Floats]) -> Floats:
        """Return DINOv2's class tokens [N, D] of the pictures, scaled to length 1."""
        pixels = interpolate(self._batch(pictures), DINOV2_SIDE, mode="bilinear", antialias=True)
        mean = pixels.new_tensor(IMAGENET_MEAN)[:, None, None]
        deviation = pixels.new_tensor(IMAGENET_STD)[:, None, None]
        output = self._dinov2(pixel_values=((pixels - mean) / deviation).to(self._dtype))
        return normalize(output.last_hidden_state[:, 0].float()).cpu().numpy()

    def _batch(self, pictures: Sequence[Floats]) -> Tensor:
        return torch.from_numpy(np.stack(pictures)).to(self._place).permute(0, 3, 1, 2)

    @cached_property
    def _siglip(self) -> Any:
        with SIGLIP.loading():
            return load_pretrained(SIGLIP.name).eval().to(self._place, self._dtype)

    @cached_property
    def _dinov2(self) -> Any:
        with DINOV2.loading():
            return load_pretrained(DINOV2.name).eval().to(self._place, self._dtype)

    @cached_property
    def _towards_inside(self) -> Tensor:
        """The mean embedding of the inside prompts less that of the others, scaled to logits."""
        key = digest("hiding prompts", SIGLIP.name, INSIDE_PROMPTS, OUTSIDE_PROMPTS)
        direction = read_note(key)
        if direction is None:
            difference = self._mean_embedding(INSIDE_PROMPTS) - self._mean_embedding(
                OUTSIDE_PROMPTS
            )
            direction = (difference * self._siglip.logit_scale.float().exp()).tolist()
            write_note(key, direction)
        return torch.tensor(direction, device=self._place)

    def _mean_embedding(self, prompts: Sequence[str]) -> Tensor:
        with SIGLIP.loading():
            # SigLIP's own tokenizer class would need the package sentencepiece.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(SIGLIP.name)
        tokens = tokenizer(list(prompts), padding="max_length", max_length=TEXT_LENGTH)["input_ids"]
        embeddings = self._siglip.text_model(torch.tensor(tokens, device=self._place)).pooler_output
        return normalize(embeddings.float()).mean(dim=0)


@cache
def networks_on(device: str) -> Networks:
    """Return the networks for a device such as "auto" or "cuda:0". A process loads them once."""
    return Networks(Device.choose(runtime_of(device.partition(":")[0], "auto")))
