"""The assembled model, cut in three so that no frame is encoded more often than it must be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from spirit.config.options import parse_options
from spirit.config.plugins.registries import HEADS, SEQUENCE_MODELS
from spirit.errors import InputError
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.backbones import Backbone
from spirit.models.card import Card, SequenceCard
from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.layers import in_clips, mean_token
from spirit.models.sequence.base import SequenceModel
from spirit.models.tokens import (
    OUTPUT,
    ClassTokeniser,
    InstrumentTokeniser,
    Tokeniser,
    TwoDepthAndGridTokeniser,
    TwoDepthTokeniser,
)

# On a CPU, bf16 is quickest on a few frames at a time, whose activations stay in its caches.
BF16_FRAMES_PER_PASS = 8


class Recogniser(nn.Module):
    """Frozen blocks, trainable blocks, and a head; then, for some tracks, a sequence model.

    `run_head(tokens(frozen(pixels)), index)` gives the logits of B clips over U distinct frames.
    Each of `sequences` reads the output `feature` of a whole video's clips.

    Attributes:
        backbone_in_bf16: Whether `frozen` computes in bf16 on a CPU. `Device.load` decides it.
    """

    backbone_in_bf16 = False

    def __init__(self, card: Card, backbone: Backbone) -> None:
        super().__init__()
        self.card = card
        self.tracks = Tracks.named(card.task, card.further)
        self.task = self.tracks.first
        self.backbone = backbone
        backbone.freeze(card.model.frozen_blocks)

        head = HEADS.find(card.model.head)
        options = parse_options(head.Options, card.model.head_options, "model.head_options")
        grid = getattr(options, "grid", head.grid)
        needs_grid = head.reads_instruments or (grid, tuple(head.stages)) != (1, (OUTPUT,))
        if backbone.sees_clips and needs_grid:
            raise InputError(
                f"{card.model.backbone} gives no patch grid, which the head {card.model.head} needs"
            )
        class_token = getattr(options, "class_token", False)
        if backbone.sees_clips and card.lookback:
            raise InputError(
                f"{card.model.backbone} takes evenly spaced frames, so no data.lookback"
            )
        self.tokeniser: Tokeniser
        if head.reads_grid_too and grid:
            self.tokeniser = TwoDepthAndGridTokeniser(backbone, card.size, grid)
        elif head.reads_two_depths:
            self.tokeniser = TwoDepthTokeniser(backbone, card.size)
        elif head.reads_instruments:
            self.tokeniser = InstrumentTokeniser(backbone, card.size)
        elif class_token and not needs_grid:
            self.tokeniser = ClassTokeniser(backbone, card.size)
        else:
            self.tokeniser = Tokeniser(backbone, card.size, head.stages, grid)
        context = HeadContext(
            classes=self.tracks.levels(card.classes),
            main_level=self.task.level,
            ontology=card.classes.ontology,
            shapes=self.tokeniser.shapes,
            # A video backbone hands over one token for the whole clip.
            clip_len=1 if backbone.sees_clips else len(card.offsets),
            text_width=card.text_width,
        )
        self.head: Head = head(context, options)
        scored = [task.level for task in self.tracks.tasks]
        outputs = set(self.head.outputs)
        if not (outputs.issuperset(scored) and outputs.issubset(context.classes)):
            raise InputError(
                f"{card.model.head}: its outputs must include {', '.join(scored)}, and be among "
                f"{', '.join(context.classes)}"
            )
        self.sequence: SequenceModel | None = None
        # By the track's place among the further ones, since a track's name may be any text.
        self.further_sequences = nn.ModuleDict()
        self.feature_is_logits = False
        for task in self.tracks.tasks:
            if stored := card.sequence_of(task.track):
                self._build_sequence(task, stored)

    def add_sequence(self, task: Task, name: str, given: Mapping[str, Any]) -> SequenceModel:
        """Put a new sequence model on top, for one of the tracks."""
        kind = SEQUENCE_MODELS.find(name)
        options = parse_options(kind.Options, given, "sequence.options").model_dump(mode="json")
        about = SequenceCard(model=name, options=options, causal=kind.causal, streams=kind.streams)
        self.card = card = self.card.model_copy()
        if task.track in card.further:
            added = card.further_sequences | {task.track: about}
            card.further_sequences = {t: added[t] for t in card.further if t in added}
        else:
            card.sequence = about
        return self._build_sequence(task, about)

    def _build_sequence(self, task: Task, about: SequenceCard) -> SequenceModel:
        card, name = self.card, about.model
        kind: Any
        if about.is_version_3:
            from spirit.models.sequence.hmm.version_3 import STORED_MODELS

            kind = STORED_MODELS[name]
        else:
            kind = SEQUENCE_MODELS.find(name)
        options = parse_options(kind.Options, about.options, "sequence.options")
        self.feature_is_logits |= kind.reads_logits
        sequence = kind(self.feature_width, len(task.class_names(card.classes)), options)
        sequence.is_exclusive = task.is_exclusive
        if not (self.feature_is_logits or self.head.feature_width or card.features):
            sequence.reads_pictures = self.backbone.wholly_frozen
            if self.head.reads_instruments:
                sequence.instrument_width = self.backbone.width
        if task.track in card.further:
            self.further_sequences[str(card.further.index(task.track))] = sequence
        else:
            self.sequence = sequence
        return sequence

    @property
    def sequences(self) -> dict[str, SequenceModel]:
        """The sequence model of each track that has one, by the track's level."""
        found: dict[str, Any] = {self.task.level: self.sequence} if self.sequence else {}
        for place, task in enumerate(self.tracks.further):
            if str(place) in self.further_sequences:
                found[task.level] = self.further_sequences[str(place)]
        return found

    @property
    def class_names(self) -> dict[str, list[str]]:
        """The columns of each track's scores."""
        return {task.track: task.class_names(self.card.classes) for task in self.tracks.tasks}

    @property
    def feature_width(self) -> int:
        if self.feature_is_logits:
            return len(self.task.class_names(self.card.classes))
        return self.head.feature_width or self.tokeniser.shape[1]

    @property
    def gives_feature(self) -> bool:
        """Whether a pass over a video also keeps what a sequence model reads."""
        return bool(self.sequences) or self.task.two_stage or self.backbone.sees_clips

    @property
    def outputs_follow_from_feature(self) -> bool:
        return self.gives_feature and self.head.classifies_mean_token and not self.feature_is_logits

    @property
    def skims(self) -> bool:
        """Whether it supports `look_every`, which encodes only some of a video's frames."""
        is_by_frame = self.card.offsets == [0] and self.card.samples_per_label == 1
        sequences = [self.sequences.get(task.level) for task in self.tracks.tasks]
        all_allow_it = all(sequence is not None and sequence.skims for sequence in sequences)
        reads_frames = self.outputs_follow_from_feature and not self.card.features
        return all_allow_it and is_by_frame and reads_frames

    @property
    def fixed_tokens(self) -> bool:
        """Whether `frozen` already gives the tokens, which training then never changes."""
        return self.backbone.wholly_frozen and not self.backbone.sees_clips

    @torch.no_grad()
    def frozen(self, pixels: Tensor) -> Tensor:
        """uint8 [U, H, W, 3] through the frozen blocks, which a teacher and a student share."""
        if not self.fixed_tokens:
            return self.backbone.lower(pixels)
        return self.encode_for([self.tokeniser], pixels)[0]

    def tokens(self, hidden: Tensor) -> Tensor:
        """Through the trainable blocks and pooling (Eq. 1): [U, N, D]."""
        return hidden if self.fixed_tokens or self.backbone.sees_clips else self.tokeniser(hidden)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.tokens(self.frozen(pixels))

    def encode_for(self, tokenisers: Sequence[Tokeniser], pixels: Tensor) -> list[Tensor]:
        """Take frames through the whole backbone once, and return each tokeniser's tokens."""

        def one_pass(frames: Tensor) -> list[Tensor]:
            output = self.backbone.upper(self.backbone.lower(frames))
            seen = frames if self.fixed_tokens else None
            return [tokeniser.pool(output, seen) for tokeniser in tokenisers]

        if not self.backbone_in_bf16:
            return one_pass(pixels)
        with torch.autocast("cpu", torch.bfloat16):
            passes = [one_pass(frames) for frames in pixels.split(BF16_FRAMES_PER_PASS)]
        return [torch.cat(tokens).float() for tokens in zip(*passes, strict=True)]

    @cached_property
    def other_tokenisers(self) -> list[Tokeniser]:
        """What the usual heads for a frozen backbone read, besides this model's own tokens."""
        if not self.fixed_tokens:
            return []
        kinds = Tokeniser, ClassTokeniser, InstrumentTokeniser, TwoDepthTokeniser
        usual = [kind(self.backbone, self.card.size) for kind in kinds]
        if self.head.has_class_queries:
            side = self.head.options.grid
            usual.append(TwoDepthAndGridTokeniser(self.backbone, self.card.size, side))
        by_form = {tokeniser.form: tokeniser for tokeniser in usual}
        return [tokeniser for form, tokeniser in by_form.items() if form != self.tokeniser.form]

    def run_head(self, tokens: Tensor, index: Tensor, with_feature: bool = False) -> Outputs:
        """Run the head. `with_feature` makes sure of the output that a sequence model reads."""
        if self.backbone.sees_clips:
            tokens = self.backbone.clips(in_clips(tokens, index))[:, None]
            index = torch.arange(len(index), device=index.device)[:, None]
        outputs = self.head(tokens, index)
        self._check_logits(outputs, len(index))
        # Losses and scores are in fp32, whatever autocast made of the head's last layer.
        outputs = outputs | {level: outputs[level].float() for level in self.head.outputs}
        if with_feature and self.feature_is_logits:
            return outputs | {"feature": outputs[self.task.level]}
        if with_feature and not self.head.feature_width:
            return outputs | {"feature": mean_token(tokens, index)}
        return outputs

    def forward(self, hidden: Tensor, index: Tensor) -> Outputs:
        return self.run_head(self.tokens(hidden), index)

    def run_head_live(self, tokens: Tensor, index: Tensor) -> list[Tensor]:
        """Return for each track what its sequence model reads, or else its logits."""
        sequences = self.sequences
        outputs = self.run_head(tokens, index, with_feature=bool(sequences))
        levels = [task.level for task in self.tracks.tasks]
        return [outputs["feature" if level in sequences else level].float() for level in levels]

    @property
    def live_widths(self) -> list[int]:
        """The width of each output of `run_head_live`."""
        classes, levels = self.head.context.classes, [task.level for task in self.tracks.tasks]
        return [
            self.feature_width if level in self.sequences else len(classes[level])
            for level in levels
        ]

    def scores(self, logits: Tensor, level: str) -> Tensor:
        """Turn a track's last output, which is its sequence model's if it has one, into scores."""
        sequence = self.sequences.get(level)
        if sequence and sequence.gives_log_probabilities:
            return logits.float().exp()
        return self.tracks.task_at(level).activate(logits, level)

    def _check_logits(self, outputs: Outputs, clips: int) -> None:
        for level in self.head.outputs:
            wanted = [clips, len(self.head.context.classes[level])]
            given = list(outputs[level].shape) if level in outputs else "nothing"
            if given != wanted:
                raise InputError(
                    f"{self.card.model.head}: forward gave {given} for {level!r}, not logits of "
                    f"shape {wanted}. A head lists the levels that it predicts in `outputs`"
                )
