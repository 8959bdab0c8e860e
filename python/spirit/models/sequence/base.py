"""What a sequence model declares and does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spirit.config import options as declared
from spirit.errors import InputError

DROPOUT = 0.1
# cuDNN's recurrent layers refuse more than 65,535 steps, which is 18 hours at one a second.
MOST_STEPS = 65_535


def in_pieces(advance: Callable[[Tensor, Any], tuple[Tensor, Any]], features: Tensor) -> Tensor:
    """Run a recurrence over [B, L, D] of any length. Its state, and gradients, cross each cut."""
    outputs, state = [], None
    for piece in features.split(MOST_STEPS, dim=1):
        output, state = advance(piece, state)
        outputs.append(output)
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)


class SequenceModel(nn.Module):
    """Standardises a video's features, encodes them over time, and classifies each second.

    A subclass is built as `Model(width, classes, options)`. A causal one implements `encode_next`,
    and can stream; any other sets `causal = False` and implements `encode`.

    Args:
        width: The width of the features (D).
        hidden: The width of what the subclass makes of them (H).
        classes: The number of classes (C).

    Attributes:
        Options: What the config may set in `sequence.options`.
        causal: Whether each second's output depends on that second and earlier ones alone. This is
            tested, and a model that claims it falsely is refused.
        streams: Whether `step` works though the model is not causal. It then gives other outputs.
        takes_steps: False if `prepare` fits the whole model, and no gradient step follows.
        needs_one_class: Whether it is only for tasks with one class a second, such as phases.
        reads_logits: Whether its features are the head's logits for the task's classes.
        gives_log_probabilities: Whether its scores are its outputs' exponentials, and not their
            softmax. A second's scores may then all be 0.
        decodes_on_host: Whether `forward` takes a whole video's emissions back to the CPU.
        skims: Whether `look_every` may give a second the features of a frame nearby.
        is_exclusive: Whether a second has one class. This and the next two attributes are set
            once the model is built.
        reads_pictures: Whether its features come from frames through a frozen backbone.
        instrument_width: How many of the features' first entries describe instruments alone.
    """

    Options: ClassVar[type[declared.Options]] = declared.Options
    causal: ClassVar[bool] = True
    streams: ClassVar[bool] = False
    decodes_on_host: ClassVar[bool] = False
    skims: ClassVar[bool] = False
    gives_log_probabilities: ClassVar[bool] = False
    needs_one_class: ClassVar[bool] = False
    takes_steps: ClassVar[bool] = True
    reads_logits: ClassVar[bool] = False
    is_exclusive = True
    reads_pictures = False
    instrument_width = 0
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        # Of the training features, so that one learning rate suits every backbone.
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.classify = nn.Linear(hidden, classes)

    def prepare(self, features: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
        """See each training video's features [L, D] and targets once, before the first step.

        Targets are class ids [L] or flags [L, C], and -1 where a second has no label.
        """
        sums = np.zeros((2, len(self.mean)))
        for video in features:
            exact = video.astype(np.float64)
            sums += exact.sum(axis=0), np.square(exact).sum(axis=0)
        mean, mean_square = sums / sum(map(len, features))
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.fill_(max((mean_square - mean**2).mean(), 1e-12) ** 0.5)

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        """[B, L, D], padded at the end to the longest of `lengths` [B] -> [B, L, H]."""
        return in_pieces(self._encode_next, features)

    def encode_next(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Encode the next seconds of a video, without looking at any later one.

        Training gives it a whole video at once, and a stream gives it one second at a time. Both
        must give the same outputs, as they do with `nn.LSTM`.

        Args:
            features: The standardised features [B, L, D] of the next L seconds.
            state: What the call for the seconds before returned, or None at a video's start.

        Returns:
            A pair. First come the hidden vectors [B, L, H], one for each second, where H is the
            `hidden` that was given to `__init__`. They are not logits: this class adds the linear
            classifier. Second comes the state to pass to the next call. It may be anything, but
            `spirit export` needs tensors whose shapes stay the same.
        """
        raise NotImplementedError("a causal sequence model implements encode_next")

    def _encode_next(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        returned = self.encode_next(features, state)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InputError(
                f"{type(self).__name__}.encode_next must return a pair: the hidden vectors "
                "[B, L, H], and the state for its next call. With no state, return (hidden, None)"
            )
        return returned[0], returned[1]

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Whole videos [B, L, D] -> logits [B, L, C]. Padding changes no output.

        In training it may return [S, B, L, C] for S stages, and every loss is summed over them.
        """
        return self.classify(self.encode((features - self.mean) / self.scale, lengths))

    def losses(
        self, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]
    ) -> Mapping[str, Tensor]:
        """Return scalar losses of the model's own, by name. They get what a sequence loss gets.

        Args:
            outputs: Under the task's level, the logits [N, C] of the labelled seconds, video after
                video; `lengths` [B], how many of those each video has; `videos` [B, L, C], the
                logits of every second; and `real` [B, L], which is false for padding.
            labels: Under the task's level, class ids [N] or flags [N, C].
        """
        return {}

    def unfamiliarity(self, features: Tensor) -> float:
        """Return `Scores.unfamiliarity` for a whole video [L, D]."""
        return 0

    def advance(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The next seconds [B, L, D] -> their logits [B, L, C] from the past alone, and a state."""
        hidden, state = self._encode_next((features - self.mean) / self.scale, state)
        return self.classify(hidden), state

    def step(self, feature: Tensor, state: Any) -> tuple[Tensor, Any]:
        """One more second [B, D] -> its logits [B, C], and the state for the next."""
        logits, state = self.advance(feature[:, None], state)
        return logits[:, 0], state
