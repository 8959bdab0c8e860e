"""The small model that the checks run, and how its results are compared."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from spirit.config.experiments import load_config
from spirit.data.labels.classes import published
from spirit.models.create import random_model
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.devices import Device, Tensors

SIDE = 64
CLIP_LEN = 3
# The paper's model, at its own width per head. At DINOv3's LayerScale of 1e-5, blocks with random
# weights would change nothing, and a fault in them would not show.
SETTINGS = (
    "model.backbone=vit_small_patch16_dinov3_qkvb",
    "model.backbone_options={depth=2, embed_dim=128, num_heads=2, init_values=1.0}",
    "model.frozen_blocks=1",
    "model.grid=2",
    "model.dropout=0",
    f"data.size=[{SIDE},{SIDE}]",
    f"data.clip_len={CLIP_LEN}",
)
# Of the error's norm, as a share of the expected values' norm.
TOLERANCES = {"fp32": 1e-3, "bf16": 0.1}
PLAIN = Device(torch.device("cpu"), bf16=False)


class Mismatch(Exception):
    """A tuned path did not run, or did not give the plain one's result."""


def small_model(device: Device) -> Recogniser:
    """Return the same random weights at every call."""
    torch.default_generator.manual_seed(0)
    model = random_model(load_config("allcenters", SETTINGS), published("multibypass"))
    return model.to(device.place)


def random_frames(seed: int) -> Tensor:
    """Return uint8 [7, H, W, 3]. Seven is a count that compiled code pads."""
    generator = torch.Generator().manual_seed(seed)
    colours = torch.randint(192, (7, 1, 1, 3), generator=generator)
    return (colours + torch.randint(64, (7, SIDE, SIDE, 3), generator=generator)).to(torch.uint8)


def forward_backward(
    model: Recogniser, device: Device, seed: int = 0, net: nn.Module | None = None
) -> Tensors:
    """Run one batch through `net`, or the model, and return its logits and gradients."""
    frames = random_frames(seed).to(device.place)
    index = torch.arange(len(frames), device=device.place).unfold(0, CLIP_LEN, 1)
    with device.autocast():
        outputs = (net or model)(model.train().frozen(frames), index)
    logits = torch.cat(list(outputs.values()), dim=1)
    logits.square().mean().backward()
    results = {"logits": logits.detach().cpu()}
    for name, part in (("backbone", model.backbone), ("head", model.head)):
        gradients = [p.grad.flatten() for p in part.parameters() if p.grad is not None]
        results[f"{name} gradients"] = torch.cat(gradients).cpu()
    return results


def compare(results: Tensors, expected: Tensors, device: Device) -> str:
    """Describe the largest relative error, or raise `Mismatch` if it is too large."""
    limit = TOLERANCES[device.precision]
    errors = {
        name: float((results[name] - values).norm() / values.norm())
        for name, values in expected.items()
    }
    for name, error in errors.items():
        if not error <= limit:
            raise Mismatch(f"{name} in {device.precision} are off by {error:.1e}, over {limit:g}")
    return f"in {device.precision}, within {max(errors.values()):.1e} of plain fp32"
