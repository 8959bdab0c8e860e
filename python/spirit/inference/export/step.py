"""One step of `Stream` as a function of tensors alone, which a graph can hold."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from spirit.errors import InputError
from spirit.models.recogniser import Recogniser


class Step(nn.Module):
    """(pixels uint8 [H, W, 3], state [S]) -> (scores [C], the next state [S], further scores).

    It calls only the model's `encode`, `decide` and `step`, so it serves any head. The state is
    one vector, of zeros at a video's start. It holds, in this order: whether a frame has been seen;
    the frames since the last label's time; earlier frames' tokens; and, with a sequence model, the
    last scores and that model's state.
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
            if model.sequence:
                feature = self._decide(tokens.expand(span, *tokens.shape[1:]))[0]
                self.parts += self._sequence_parts(feature)
        self.parts = [part.to("meta") for part in self.parts]
        self.state_size = sum(part.numel() for part in self.parts)

    def forward(self, pixels: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        model = self.model
        started, since_step, earlier, *carried = self._unpack(state)
        started = started > 0
        tokens = model.encode(pixels[None])
        # A clip that reaches back before the start repeats the first frame.
        held = torch.cat([torch.where(started, earlier, tokens), tokens])
        output, *further = self._decide(held)
        if model.sequence:
            stepped = self._step_sequence(output, started, carried[1:])
            carried = _either(since_step == 0, stepped, carried)
            scores = carried[0]
        else:
            scores = model.scores(output[0])
        counters = [torch.ones_like(since_step), (since_step + 1) % model.card.samples_per_label]
        parts = [*counters, held[1:], *carried]
        after = torch.cat([part.flatten().float() for part in parts])
        return scores, after, *(rows[0] for rows in further)

    def _unpack(self, state: Tensor) -> list[Tensor]:
        pieces = state.split([part.numel() for part in self.parts])
        return [
            piece.reshape(part.shape).to(part.dtype)
            for piece, part in zip(pieces, self.parts, strict=True)
        ]

    def _decide(self, held: Tensor) -> list[Tensor]:
        clip = held if len(self.clip) == len(held) else held[self.clip]
        return self.model.decide_live(clip, self.clip_index)

    def _step_sequence(self, feature: Tensor, started: Tensor, state: list[Tensor]) -> list[Tensor]:
        """Return the scores and the next state. A graph has no `None`, so it takes both steps."""
        assert self.model.sequence
        first, later = (
            pytree.tree_leaves(self.model.sequence.step(feature, before))
            for before in (None, pytree.tree_unflatten(state, self.state_layout))
        )
        logits, *after = _either(started, later, first)
        return [self.model.scores(logits[0]), *after]

    def _sequence_parts(self, feature: Tensor) -> list[Tensor]:
        """Take two steps, to learn the shapes of the sequence model's scores and state."""
        assert self.model.sequence
        _, state = self.model.sequence.step(feature, None)
        first, self.state_layout = pytree.tree_flatten(state)
        logits, state = self.model.sequence.step(feature, state)
        second = pytree.tree_leaves(state)
        are_tensors = all(isinstance(leaf, Tensor) for leaf in (*first, *second))
        if not are_tensors or [leaf.shape for leaf in first] != [leaf.shape for leaf in second]:
            raise InputError(
                f"{self.model.card.sequence}: cannot be exported, since its state is not made of "
                "tensors alone, of the same shapes at every step"
            )
        return [logits[0], *second]


def _either(condition: Tensor, chosen: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    return [torch.where(condition, a, b) for a, b in zip(chosen, others, strict=True)]
