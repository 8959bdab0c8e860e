"""A model as an ordinary `nn.Module`, which takes clips as a timm model takes images."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from spirit.config.schema import Train
from spirit.errors import InputError
from spirit.loader import Ontology
from spirit.models.heads.base import Outputs
from spirit.models.library.inputs import distinct_frames
from spirit.models.recogniser import Recogniser
from spirit.models.weights import save_model


class ClipModel(nn.Module):
    """Gives logits for the last frame of each clip. `load_model` and `create_model` return one.

    Attributes:
        classes: The class names of the main output, such as `"grasper,retract,liver"`.
        class_names: The class names of each output, such as `ivt`, `i` or `phase`.
        ontology: The instruments, verbs, targets and triplets, if the model predicts triplets.
        clip_len: Frames in a clip (T).
        size: The (height, width) of a frame.
        fps: The rate at which frames were sampled for training.
        offsets: How many samples before a clip's end each of its frames lies, earliest first.
        train_settings: The `[train]` section of the config that the model was created from.
    """

    def __init__(self, network: Recogniser, train_settings: Train | None = None) -> None:
        super().__init__()
        self.network = network
        self.train_settings = train_settings or Train()
        card, head = network.card, network.head
        self.classes: list[str] = network.task.class_names(card.classes)
        self.class_names = {name: list(head.context.classes[name]) for name in head.outputs}
        self.ontology: Ontology | None = card.classes.ontology
        self.clip_len: int = len(card.offsets)
        self.size: tuple[int, int] = card.size
        self.fps: int = card.fps
        self.offsets: list[int] = card.offsets

    def forward(self, clips: Tensor, index: Tensor | None = None) -> Outputs:
        """Return logits [B, classes] by name: `ivt`, `i`, `v` and so on, or `phase`.

        Args:
            clips: RGB clips, as uint8 [B, T, H, W, 3] or as floats [B, T, 3, H, W] from 0 to 1. The
                model normalises them itself.
            index: With this [B, T], `clips` holds distinct frames [U, ...] instead, and
                `clips[index]` is the clips. The loader's batches have that form, in which a frame
                that several clips share is encoded once.

        Raises:
            InputError: The tensor has another shape, type or range.
        """
        network = self.network
        pixels, index = distinct_frames(clips, index, self.clip_len, self.size)
        if network.backbone.sees_clips:
            tokens = network.backbone.lower(pixels)
        else:
            (tokens,) = network.encode_for([network.tokeniser], pixels)
        if network.card.head_is_trained or not network.sequence:
            return network.run_head(tokens, index)
        # Only the sequence model was fitted, so each clip goes to it as a recording of its own.
        feature = network.run_head(tokens, index, with_feature=True)["feature"]
        logits = network.sequence(feature[:, None], index.new_ones(len(index)))
        return {network.task.level: logits[:, 0]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a weights file, which `load_model`, `spirit predict` and `spirit eval` take."""
        save_model(self.network, Path(path))


class ClipEnsemble(nn.Module):
    """Several models that take the same clips. It gives the logits of their averaged prediction.

    It has the attributes of its first member.

    Args:
        average: "scores" averages the members' probabilities, and "logits" their logits.
    """

    def __init__(self, members: Sequence[ClipModel], average: str) -> None:
        super().__init__()
        first = members[0]
        if len({(member.size, member.fps, *member.offsets) for member in members}) > 1:
            raise InputError(
                "the members of this ensemble take clips of different sizes or lengths, so they "
                "cannot be one module. Load each of its runs, or use spirit.predict"
            )
        self.members = nn.ModuleList(members)
        self.classes, self.ontology = first.classes, first.ontology
        self.clip_len, self.size, self.fps = first.clip_len, first.size, first.fps
        self.class_names, self.offsets = first.class_names, first.offsets
        self._average, self._exclusive = average, first.network.tracks.exclusive

    def forward(self, clips: Tensor, index: Tensor | None = None) -> Outputs:
        """Take what `ClipModel` takes, and return the outputs that all members have."""
        outputs = [member(clips, index) for member in self.members]
        shared = [name for name in self.class_names if all(name in each for each in outputs)]
        return {
            name: self._averaged(torch.stack([each[name] for each in outputs]), name)
            for name in shared
        }

    def _averaged(self, logits: Tensor, name: str) -> Tensor:
        if self._average == "logits":
            return logits.mean(dim=0)
        if name in self._exclusive:
            return logits.log_softmax(dim=-1).logsumexp(dim=0).log_softmax(dim=-1)
        present = nn.functional.logsigmoid(logits).logsumexp(dim=0)
        absent = nn.functional.logsigmoid(-logits).logsumexp(dim=0)
        return present - absent
