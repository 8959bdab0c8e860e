"""Tests of whether a model reads the future. A result is only called online if its model does not.

A user's sequence model says whether it is causal, and a head is taken to be. Neither is believed:
the future is changed, and the outputs for the past must stay as they were.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from spirit.config.plugins import is_code
from spirit.config.plugins.trust import portable
from spirit.errors import InputError
from spirit.models.heads.base import Head
from spirit.models.sequence.base import SequenceModel

Module = TypeVar("Module", bound=nn.Module)

# The length of a made-up video, in samples.
SAMPLES = 300
# The future starts at these shares of a video. With several, a model that pools its input in
# blocks is cut inside a block.
CUTS = (0.123, 0.5, 0.77)
# A change in the outputs counts if it is this share of their size. Less may be rounding.
TOLERANCE = 1e-4


def require_true_claim(model: SequenceModel, name: str, samples: int = SAMPLES) -> None:
    """Refuse a user's sequence model that says it is causal, and is not."""
    if is_code(name) and model.causal and sequence_reads_future(model, samples):
        raise InputError(
            f"sequence.model: {portable(name)} claims to be causal, but its output for a second "
            "changes with the seconds after it. Make it look back only, for example by padding a "
            "convolution on the left alone. Or set `causal = False` in its class, and its results "
            "are reported as offline"
        )


def require_causal_head(head: Head, token_shape: tuple[int, int], name: str) -> None:
    """Refuse a user's head that reads frames outside its clip."""
    if is_code(name) and head_reads_future(head, token_shape):
        raise InputError(
            f"model.head: the output of {portable(name)} for a clip changes with the later frames "
            "in its batch. `tokens` holds the frames of all clips, so compute each clip's logits "
            "from its own frames, `tokens[index]`"
        )


def sequence_reads_future(model: SequenceModel, samples: int = SAMPLES) -> bool:
    """Return whether an output changes when later features change, or the video ends sooner."""
    with _probe(model) as probe:

        def logits(features: Tensor) -> Tensor:
            return probe(features[None], torch.tensor([len(features)]))[0]

        video, other = probe.mean + probe.scale * torch.randn(2, samples, len(probe.mean))
        whole = _seeded(logits, video)
        for share in CUTS:
            cut = max(round(share * samples), 1)
            with_other_future = torch.cat([video[:cut], other[cut:] + 3 * probe.scale])
            for changed in (with_other_future, video[:cut]):
                if _differ(whole[:cut], _seeded(logits, changed)[:cut]):
                    return True
    return False


def head_reads_future(head: Head, token_shape: tuple[int, int]) -> bool:
    """Return whether a clip's logits change with the later frames that share its batch."""
    with _probe(head) as probe:
        clip_len = head.context.clip_len
        # Four clips, each of which ends a frame after the one before it.
        index = torch.arange(4)[:, None] + torch.arange(clip_len)

        def first_clips_logits(tokens: Tensor) -> Tensor:
            outputs = probe(tokens, index)
            return torch.cat([outputs[level][0] for level in probe.outputs])

        tokens, other = torch.randn(2, clip_len + 3, *token_shape)
        changed = torch.cat([tokens[:clip_len], other[clip_len:] + 3])
        return _differ(_seeded(first_clips_logits, tokens), _seeded(first_clips_logits, changed))


@contextmanager
def _probe(module: Module) -> Iterator[Module]:
    """Give a copy to experiment on, and leave the random number generator as it was.

    Weights that are all zero get random values, since a layer that starts so would hide what it
    reads until it has been trained.
    """
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        probe = copy.deepcopy(module).cpu().eval()
        for parameter in probe.parameters():
            if not parameter.any():
                parameter.normal_(std=0.1)
        yield probe


def _seeded(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    torch.default_generator.manual_seed(1)
    return function(inputs)


def _differ(before: Tensor, after: Tensor) -> bool:
    # A class that a model rules out has a logit that is infinite or huge, and says nothing of size.
    size = before.abs().nanmedian().clamp(1, 100).item()
    return not torch.allclose(before, after, TOLERANCE, TOLERANCE * size, equal_nan=True)
