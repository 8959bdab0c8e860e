"""The head of SelfD, TERL and CurConMix."""

from __future__ import annotations

from dataclasses import replace

from spirit.config.schema import Dropout
from spirit.models.heads.base import HeadContext
from spirit.models.heads.clip import ClipHead
from spirit.models.heads.options import ClipOptions

PAIRS = ("iv", "it")


class LinearOptions(ClipOptions):
    dropout: Dropout = 0


class LinearHead(ClipHead):
    """Linear classifiers on the mean token, for triplets and their components but not for pairs.

    TERL averages each class's activation map, which gives the same logits.
    """

    Options = LinearOptions

    def __init__(self, context: HeadContext, options: LinearOptions) -> None:
        classes = {level: names for level, names in context.classes.items() if level not in PAIRS}
        super().__init__(replace(context, classes=classes), options)
