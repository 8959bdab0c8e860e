"""What a head declares, and what it is told."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from spirit.config import options as declared
from spirit.loader import Ontology

Outputs = dict[str, Tensor]


@dataclass(frozen=True)
class HeadContext:
    """The task and the backbone that a head is built for.

    Attributes:
        classes: The class names of each level of labels. Triplets have the levels `i`, `v`, `t`,
            `iv`, `it` and `ivt`; phases have `phase`.
        main_level: The level that is scored, which every head must predict.
        ontology: The instruments, verbs, targets and valid triplets, if the dataset has them.
        shapes: (channels, height, width) of each backbone stage that the head asked for.
        clip_len: Frames per clip (T).
        text_width: Width of the class names' embeddings, if the head asked for them.
    """

    classes: Mapping[str, Sequence[str]]
    main_level: str
    ontology: Ontology | None
    shapes: Sequence[tuple[int, int, int]]
    clip_len: int
    text_width: int | None = None

    @property
    def width(self) -> int:
        """Channels of the last stage, which is the width of a token (D)."""
        return self.shapes[-1][0]


class Head(nn.Module):
    """Turns the backbone's tokens into logits. A subclass needs `__init__` and `forward`.

    Attributes:
        Options: What the config may set in `model.head_options`.
        grid: Each frame is pooled to grid x grid tokens; None keeps the backbone's own grid.
            An option named `grid` takes its place. With one token, a true option named
            `class_token` makes that the backbone's class token, if it has one.
        stages: The backbone stages to read, counted from 0; -1 is the backbone's output. With more
            than one, `feature_maps` unpacks them.
        classifies_mean_token: Whether `classify_token` gives the same logits as `forward`.
        reads_two_depths: Whether a transformer's tokens are the sum of a middle block's and the
            last one's.
        reads_grid_too: Whether those tokens are followed by the output's, pooled to `grid`.
            `feature_maps` unpacks the two.
        takes_steps: False if an objective of its own fits it, and no gradient step can.
        compiles: Whether `runtime.compile` covers it in training. It is then given a copy of
            a frame for each clip that has it, so it must take no statistics over a batch's frames.
        has_class_queries: Whether `spirit predict --attention` can draw its attention maps.
        reads_instruments: Whether its one token is the grey patches' mean and the class token.
        memory_advice: What to try if `bytes_per_clip` is more than the machine has.
        outputs: The levels that `forward` gives logits for; by default all.
        feature_width: The width of the output `feature`, if `forward` returns one for a sequence
            model to read. Without one, a sequence model reads the clip's mean token.
    """

    Options: ClassVar[type[declared.Options]] = declared.Options
    grid: ClassVar[int | None] = 1
    stages: ClassVar[tuple[int, ...]] = (-1,)
    classifies_mean_token: ClassVar[bool] = False
    reads_two_depths: ClassVar[bool] = False
    reads_grid_too: ClassVar[bool] = False
    takes_steps: ClassVar[bool] = True
    compiles: ClassVar[bool] = False
    has_class_queries: ClassVar[bool] = False
    reads_instruments: ClassVar[bool] = False
    memory_advice: ClassVar[str] = ""

    def __init__(self, context: HeadContext, options: Any) -> None:
        super().__init__()
        self.context = context
        self.options = options
        self.outputs: Sequence[str] = tuple(context.classes)
        self.feature_width: int | None = None

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        """Return logits [B, classes] for each level in `outputs`, and any embeddings [B, ...].

        Args:
            tokens: [U, N, D]: N tokens for each of a batch's U distinct frames.
            index: [B, T]: `tokens[index]` is the B clips, each with its latest frame last.
        """
        raise NotImplementedError

    def classify_token(self, token: Tensor) -> Outputs:
        """The clips' mean tokens [B, D] -> logits. Stored features thus give scores."""
        raise NotImplementedError

    def losses(self, outputs: Outputs, labels: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return scalar losses of the head's own, which are added to the stage's loss."""
        return {}

    def reorder_for_speed(self) -> None:
        """Compute the same function in a quicker order, which may round differently."""

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        """Name the layers or tensors whose rows belong to classes, each with its rows' classes.

        A run that starts from this model with other classes then keeps the rows of those it shares.
        """
        return {}

    @classmethod
    def bytes_per_clip(
        cls, classes: Mapping[str, Sequence[str]], options: Any, training: bool
    ) -> int:
        """Estimate the memory of one clip's pass, if it can be too much for a machine."""
        return 0

    @classmethod
    def text_model(cls, options: Any) -> str | None:
        """Name a text encoder to fill the buffer `prompts`: a row per instrument, verb, target."""
        return None

    def feature_maps(self, tokens: Tensor) -> list[Tensor]:
        """Unpack tokens into a map [U, channels, height, width] for each of `stages`."""
        shapes = self.context.shapes
        stages = tokens.flatten(1).split([math.prod(shape) for shape in shapes], dim=1)
        return [
            stage.unflatten(1, (height, width, channels)).permute(0, 3, 1, 2)
            for stage, (channels, height, width) in zip(stages, shapes, strict=True)
        ]
