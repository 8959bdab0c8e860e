"""The head for a few operations: which kinds of patch a frame shows, and a regression on those.

It has no gradient steps. training/objectives/closed_form.py fits it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize

from spirit.config.options import Options
from spirit.config.schema import Positive
from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.layers import in_clips

# Whitening stops at directions whose variance is this share of the mean, which are mostly noise.
NOISE_FLOOR = 0.1
# Most patches are tissue. Instruments, and what they touch, are among this share of a frame's.
UNUSUAL_SHARE = 1 / 8
KMEANS_ROUNDS = 4
# A regression's answer counts as a half at MIDPOINT, and turns from no to yes over about WIDTH.
MIDPOINT, WIDTH = 0.2, 0.05


class PrototypeOptions(Options):
    prototypes: Annotated[int, Field(ge=1, le=4096)] = 2048
    penalty: Positive = 1


class Codebook(nn.Module):
    """Describes a frame by its best match to each prototype, so a small tool counts in full."""

    mean: Tensor
    whitening: Tensor
    prototypes: Tensor

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("prototypes", torch.zeros(count, width))

    def forward(self, patches: Tensor) -> Tensor:
        """[U, N, D] -> [U, K] cosines."""
        return (self._directions(patches) @ self.prototypes.T).amax(dim=1)

    def _whitened(self, patches: Tensor) -> Tensor:
        return (patches - self.mean) @ self.whitening

    def _directions(self, patches: Tensor) -> Tensor:
        return normalize(self._whitened(patches), dim=-1)

    def fit_whitening(self, patches: Tensor) -> None:
        """Learn what is usual from patches [M, D]."""
        self.mean.copy_(patches.mean(dim=0))
        variances, axes = torch.linalg.eigh(torch.cov(patches.T, correction=0).double())
        self.whitening.copy_(axes / (variances + NOISE_FLOOR * variances.mean() + 1e-12).sqrt())

    def unusual(self, patches: Tensor) -> Tensor:
        """[U, N, D] -> [M, D]: each frame's patches that are furthest from the mean."""
        count = math.ceil(UNUSUAL_SHARE * patches.shape[1])
        furthest = self._whitened(patches).norm(dim=-1).topk(count).indices
        return patches.take_along_dim(furthest[..., None], dim=1).flatten(0, 1)

    def fit_prototypes(self, patches: Tensor) -> None:
        """Cluster patches [M, D], which come in random order, by k-means."""
        directions, count = self._directions(patches), len(self.prototypes)
        centres = directions[torch.arange(count) % len(directions)]
        for _ in range(KMEANS_ROUNDS):
            nearest = (directions @ centres.T).argmax(dim=1)
            # A centre without a patch stays where it is.
            centres = normalize((1e-3 * centres).index_add(0, nearest, directions))
        self.prototypes.copy_(centres)


class Regression(nn.Module):
    """One level's regression, and the scale and shift that turn its evidence into logits."""

    weight: Tensor
    bias: Tensor
    calibration: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(classes, width))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def forward(self, codes: Tensor) -> Tensor:
        return codes @ self.weight.T + self.bias


class PrototypeHead(Head):
    """A triplet needs all of its parts, and a clip's frames count less the older they are."""

    Options = PrototypeOptions
    grid = None
    reads_two_depths = True
    takes_steps = False
    frame_weights: Tensor

    def __init__(self, context: HeadContext, options: PrototypeOptions) -> None:
        super().__init__(context, options)
        self.feature_width = width = options.prototypes
        self.codebook = Codebook(context.width, width)
        self.regressions = nn.ModuleDict(
            {level: Regression(width, len(names)) for level, names in context.classes.items()}
        )
        self.register_buffer("frame_weights", torch.ones(context.clip_len) / context.clip_len)
        self.parts = ("i", "v", "t", "iv", "it") if context.main_level == "ivt" else ()
        for level in self.parts:
            assert context.ontology
            class_of = torch.tensor(context.ontology.class_of(level).tolist())
            self.register_buffer(f"{level}_of_triplet", class_of, persistent=False)

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        # The regression tells apart cosines that bf16 would round to the same value.
        with torch.autocast(tokens.device.type, enabled=False):
            codes = self.over_clips(self.codebook(tokens.float()), index)
            answers = {level: regress(codes) for level, regress in self.regressions.items()}
            logits = {}
            for level, evidence in self.evidence(answers).items():
                scale, shift = self.get_buffer(f"regressions.{level}.calibration")
                logits[level] = scale * evidence + shift
        return logits | {"feature": codes}

    def evidence(self, answers: Outputs) -> Outputs:
        """Multiply each triplet's chance by those of its five parts, which have more examples."""
        if not self.parts:
            return answers
        logs = {level: logsigmoid((answers[level] - MIDPOINT) / WIDTH) for level in self.parts}
        triplets = logsigmoid((answers["ivt"] - MIDPOINT) / WIDTH)
        for level in self.parts:
            triplets = triplets + logs[level][:, self.get_buffer(f"{level}_of_triplet")]
        return answers | {"ivt": triplets}

    def over_clips(self, rows: Tensor, index: Tensor) -> Tensor:
        """[U, K] -> [B, K]. The regressions are linear, so this may come before or after them."""
        return (in_clips(rows, index) * self.frame_weights[:, None]).sum(dim=1)

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        classes = self.context.classes
        return {
            f"regressions.{k}.{name}": classes[k] for k in classes for name in ("weight", "bias")
        }
