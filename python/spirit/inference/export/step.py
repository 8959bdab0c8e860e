"""One step of `Stream` as a function of tensors alone, which a graph can hold."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from spirit.errors import InputError
from spirit.models.recogniser import Recogniser


class Step(nn.Module):
    """(pixels uint8 [H, W, 3], state [S]) -> (scores [C], the next state [S], further scores).

    It calls only the model's `encode`, `run_head` and `step`, so it serves any head. The state is
    one vector, of zeros at a video's start. It holds, in this order: whether a frame has been seen;
    the frames since the last label's time; earlier frames' tokens; the last scores of each
    sequence model; and the state of each.
    """

    def __init__(self, model: Recogniser) -> None:
        super().__init__()
        self.model = model.eval()
        card = model.card
        span = card.offsets[0] + 1
        # Where the clip's frames stand among the last `span`.
        self.clip = [span - 1 - offset for offset in card.offsets]
        # A buffer's name goes into the graph, where it must not be an operation's, such as `index`.
        self.clip_index: Tensor
        self.register_buffer("clip_index", torch.arange(len(self.clip))[None])
        with torch.no_grad():
            tokens = model.encode(torch.zeros(1, *card.size, 3, dtype=torch.uint8))
            earlier = tokens.expand(span - 1, *tokens.shape[1:])
            self.parts = [torch.zeros(()), torch.zeros(()), earlier]
            outputs = self._run_head(tokens.expand(span, *tokens.shape[1:]))
            self.parts += self._sequence_parts(outputs)
        self.parts = [part.to("meta") for part in self.parts]
        self.state_size = sum(part.numel() for part in self.parts)

    def forward(self, pixels: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        model = self.model
        started, since_step, earlier, *carried = self._unpack(state)
        started = started > 0
        tokens = model.encode(pixels[None])
        # A clip that reaches back before the start repeats the first frame.
        held = torch.cat([torch.where(started, earlier, tokens), tokens])
        outputs, count = self._run_head(held), len(model.sequences)
        if count:
            stepped = self._step_sequences(outputs, started, carried[count:])
            carried = _either(since_step == 0, stepped, carried)
        of_sequences = dict(zip(model.sequences, carried[:count], strict=True))
        scores, *further = (
            of_sequences[level] if level in of_sequences else model.scores(output[0], level)
            for level, output in outputs.items()
        )
        counters = [torch.ones_like(since_step), (since_step + 1) % model.card.samples_per_label]
        parts = [*counters, held[1:], *carried]
        after = torch.cat([part.flatten().float() for part in parts])
        return scores, after, *further

    def _unpack(self, state: Tensor) -> list[Tensor]:
        pieces = state.split([part.numel() for part in self.parts])
        return [
            piece.reshape(part.shape).to(part.dtype)
            for piece, part in zip(pieces, self.parts, strict=True)
        ]

    def _run_head(self, held: Tensor) -> dict[str, Tensor]:
        """Return `run_head_live`'s output for each track, by its level."""
        clip = held if len(self.clip) == len(held) else held[self.clip]
        levels = [task.level for task in self.model.tracks.tasks]
        return dict(zip(levels, self.model.run_head_live(clip, self.clip_index), strict=True))

    def _step(
        self, outputs: dict[str, Tensor], states: list[Any]
    ) -> tuple[list[Tensor], list[Any]]:
        """Return each sequence model's scores, and its next state."""
        scores, after = [], []
        for (level, sequence), state in zip(self.model.sequences.items(), states, strict=True):
            logits, next_state = sequence.step(outputs[level], state)
            scores.append(self.model.scores(logits[0], level))
            after.append(next_state)
        return scores, after

    def _step_sequences(
        self, outputs: dict[str, Tensor], started: Tensor, leaves: list[Tensor]
    ) -> list[Tensor]:
        """Return the scores and the next states. A graph has no `None`, so it takes both steps."""
        first = self._step(outputs, [None] * len(self.model.sequences))
        later = self._step(outputs, pytree.tree_unflatten(leaves, self.state_layout))
        return _either(started, pytree.tree_leaves(later), pytree.tree_leaves(first))

    def _sequence_parts(self, outputs: dict[str, Tensor]) -> list[Tensor]:
        """Take two steps, to learn the shapes of the sequence models' scores and states."""
        _, states = self._step(outputs, [None] * len(self.model.sequences))
        first, self.state_layout = pytree.tree_flatten(states)
        scores, states = self._step(outputs, states)
        second = pytree.tree_leaves(states)
        are_tensors = all(isinstance(leaf, Tensor) for leaf in (*first, *second))
        if not are_tensors or [leaf.shape for leaf in first] != [leaf.shape for leaf in second]:
            names = ", ".join(dict.fromkeys(one.model for one in self.model.card.sequences))
            raise InputError(
                f"{names}: cannot be exported, since its state is not made of tensors alone, of "
                "the same shapes at every step"
            )
        return [*scores, *second]


def _either(condition: Tensor, chosen: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    return [torch.where(condition, a, b) for a, b in zip(chosen, others, strict=True)]
