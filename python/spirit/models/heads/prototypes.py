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
        """[U, N, D] -> [U, K]."""
        return self.codes(self.best_matches(patches))

    def best_matches(self, patches: Tensor) -> Tensor:
        """[U, N, D] -> [U, K] cosines."""
        return (self._directions(patches) @ self.prototypes.T).amax(dim=1)

    def codes(self, matches: Tensor) -> Tensor:
        """Turn frames' best matches into what the regressions read."""
        return matches

    def fit_codes(self, matches: Tensor) -> None:
        """Learn what `codes` needs from the training frames' best matches [U, K]."""

    def scale_of(self, codes: Tensor) -> Tensor:
        """Return the divisor after which a frame's centred codes have a length of about 1."""
        return (codes.std(dim=0, correction=0) + 1e-4) * codes.shape[1] ** 0.5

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


class SparseCodebook(Codebook):
    """Counts only the matches that are better than usual, and scales each frame's to length 1.

    How poorly a frame matches a prototype that it does not show depends on the tissue and the
    light, and so tells operations apart and not classes.
    """

    usual_match: Tensor
    match_spread: Tensor

    def __init__(self, width: int, count: int) -> None:
        super().__init__(width, count)
        self.register_buffer("usual_match", torch.zeros(count))
        self.register_buffer("match_spread", torch.ones(count))

    def codes(self, matches: Tensor) -> Tensor:
        return normalize(((matches - self.usual_match) / self.match_spread).relu())

    def fit_codes(self, matches: Tensor) -> None:
        self.usual_match.copy_(matches.mean(dim=0))
        self.match_spread.copy_(matches.std(dim=0, correction=0) + 1e-4)

    def scale_of(self, codes: Tensor) -> Tensor:
        # The matches are standardised already. One divisor for all keeps the strong ones strong.
        return codes.var(dim=0, correction=0).sum().sqrt() + 1e-4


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

    def __init__(
        self, context: HeadContext, options: PrototypeOptions, codebook: type[Codebook] = Codebook
    ) -> None:
        super().__init__(context, options)
        self.feature_width = width = options.prototypes
        self.codebook = codebook(context.width, width)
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
        answers, codes = self.regress(tokens, index)
        return self.logits(answers) | {"feature": codes}

    def regress(self, tokens: Tensor, index: Tensor) -> tuple[Outputs, Tensor]:
        """Return each level's answers, which aim at 0 or 1, and the clips' codes [B, K]."""
        # The regression tells apart cosines that bf16 would round to the same value.
        with torch.autocast(tokens.device.type, enabled=False):
            codes = self.over_clips(self.codebook(tokens.float()), index)
            return {level: regress(codes) for level, regress in self.regressions.items()}, codes

    def logits(self, answers: Outputs) -> Outputs:
        logits = {}
        for level, evidence in self.evidence(answers).items():
            scale, shift = self.get_buffer(f"regressions.{level}.calibration")
            logits[level] = scale * evidence + shift
        return logits

    def evidence(self, answers: Outputs) -> Outputs:
        """Multiply a triplet's probability by those of its five parts, which are less rare."""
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
