"""What a loss declares, and what it is told."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from spirit.config import options as declared
from spirit.config.schema import Train
from spirit.data.records import Integers
from spirit.errors import InputError


@dataclass(frozen=True)
class LossContext:
    """The training labels that a loss is built for.

    Attributes:
        counts: For each level that the head predicts, each class's number of training frames.
        frames: The number of labelled training frames.
        exclusive: The levels at which a frame has one class, such as `phase`.
        train: The stage's `[train]` section.
        frames_at: That number at each level, since tracks may be labelled in different frames.
    """

    counts: Mapping[str, Integers]
    frames: int
    exclusive: Collection[str]
    train: Train
    frames_at: Mapping[str, int] = field(default_factory=dict)


class Loss(nn.Module):
    """Compares a batch's logits with its labels. A subclass needs `forward`.

    Buffers go to the device, and are saved with the state. Parameters that learn belong in a head.

    Attributes:
        Options: What the config may set in `train.loss_options`.
        train_keys: The keys of `[train]` that it reads from its context, such as `head_weights`.
    """

    Options: ClassVar[type[declared.Options]] = declared.Options
    train_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(self, context: LossContext, options: Any) -> None:
        super().__init__()
        self.context = context
        self.options = options

    def forward(self, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> Tensor:
        """Return a scalar: the mean over the B clips.

        Args:
            outputs: What the head returned: logits [B, C] for each level, and any embeddings.
                For a sequence model, see `SequenceModel.losses`.
            labels: For each level that it predicts, floats [B, C] of 0 and 1 or, at an exclusive
                level, class ids [B], with -1 for a frame without one. Mixup, label smoothing and
                teachers make them probabilities [B, C] at every level.
        """
        raise NotImplementedError


def scalar(loss: object, source: str) -> Tensor:
    """Refuse what a user's code returned in place of a loss."""
    if isinstance(loss, Tensor) and loss.numel() == 1:
        return loss.reshape(())
    found = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
    raise InputError(f"{source} must be a tensor of one number, such as a mean, not {found}")


def own_losses(
    part: Any, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return the `losses` of a head or a sequence model."""
    losses, method = part.losses(outputs, labels), f"{type(part).__name__}.losses"
    if not isinstance(losses, Mapping):
        raise InputError(
            f"{method} must return a dict of named losses, such as {{'contrast': loss}}, not "
            f"{type(losses).__name__}"
        )
    return {str(name): scalar(loss, f"{method}: {name!r}") for name, loss in losses.items()}
