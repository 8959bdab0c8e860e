"""What to do when a backbone's published weights cannot be had."""

from __future__ import annotations

from spirit.config.schema import Model

ROLE = "the backbone"


def stand_in(model: Model) -> tuple[str, ...]:
    """Offer DINOv2 of about the same size, unless that is what cannot be had."""
    if "dinov2" in model.backbone:
        return ()
    sizes = {"small": "small", "vits": "small", "large": "large", "vitl": "large"}
    size = next((size for word, size in sizes.items() if word in model.backbone), "base")
    # The paper trains the top third of the blocks.
    lower_blocks = 16 if size == "large" else 8
    frozen = "all" if model.frozen_blocks == "all" else lower_blocks
    return (
        f"Without it: DINOv2 is open, with --set model.backbone=vit_{size}_patch14_reg4_dinov2 "
        f"--set model.frozen_blocks={frozen}",
    )


def cures(model: Model) -> tuple[str, ...]:
    return (
        "Or name a file of its weights: --set model.backbone_weights=FILE",
        *stand_in(model),
        "For random weights: --set model.pretrained=false",
    )
