"""Fitting prototypes and their regressions, in one pass over the frames and with no schedule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from spirit.config.schema import Config
from spirit.data.corpus import Corpus
from spirit.data.labels.clock import Integers, samples_at
from spirit.data.records import Classes
from spirit.data.sampling import Recording
from spirit.errors import InputError, log
from spirit.evaluation.metrics import Floats
from spirit.evaluation.tasks.tracks import Tracks, is_labelled
from spirit.inference.token_cache import Tokens
from spirit.loader import ClipLoader
from spirit.models.create import head_of
from spirit.models.heads.base import Outputs
from spirit.models.heads.prototypes import Codebook, PrototypeHead
from spirit.models.heads.spirit.plus import DEFAULT_ATTENTION_SHARE, SpiritPlusHead
from spirit.models.losses.cross_entropy import positive_weights
from spirit.progress import progress
from spirit.training.objectives.base import Objective, StageContext
from spirit.training.recordings import recordings_to_encode
from spirit.training.validation import validation_score

# Each recording, and the reader of its tokens.
Videos = Sequence[tuple[Recording, Tokens]]

SAMPLED_FRAMES, PATCHES_PER_FRAME = 480, 64
# Beside the frames that are drawn for their classes, how many are drawn from anywhere.
EVEN_WEIGHT = 0.25
MAX_FOLDS = 5
# What a frame may count, as a share of the one after it.
DECAYS = (0, 0.2, 0.4, 0.6, 0.8)
MAX_POSITIVE_WEIGHT = 10
ATTENTION_SHARES = (DEFAULT_ATTENTION_SHARE, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True)
class Examples:
    """The training videos, joined.

    Attributes:
        codes: [U, K], of every frame.
        video: [U]: the number of each frame's video.
        clips: [B, T]: the frames of each labelled clip.
        flags: [B, C] for each level, and NaN in a row where that level is not labelled.
    """

    codes: Tensor
    video: Tensor
    clips: Tensor
    flags: Outputs


class ClosedForm(Objective):
    """Clusters the patches, and then fits ridge regressions. It needs no validation videos."""

    reads = ("model.", "train.seed", "train.init", "train.select")
    learns_from_clips = False

    @classmethod
    def check(cls, config: Config) -> None:
        has_prototypes = issubclass(head_of(config)[0], PrototypeHead | SpiritPlusHead)
        if not has_prototypes or config.model.frozen_blocks != "all":
            raise InputError(
                "The objective closed-form needs model.head = 'prototypes' or 'spirit-plus', and "
                "model.frozen_blocks = 'all'"
            )
        if config.data.lookback:
            raise InputError(
                f"The head {config.model.head} cannot use data.lookback. Remove that setting, or "
                "set model.head = 'spirit'"
            )

    @classmethod
    def unused_settings(cls, config: Config) -> Iterator[tuple[str, str]]:
        yield from super().unused_settings(config)
        if not issubclass(head_of(config)[0], SpiritPlusHead):
            yield "train.select", "the head is fitted without epochs"

    @torch.no_grad()
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        head = self.model.eval().head
        if isinstance(head, SpiritPlusHead):
            self._fit(head.matching, self._videos(context.corpus, "train"))
            if self.train.select == "val":
                self._choose_attention_share(head, self._videos(context.corpus, "val"))
        else:
            assert isinstance(head, PrototypeHead)
            self._fit(head, self._videos(context.corpus, "train"))

    def _videos(self, corpus: Corpus, part: str) -> Videos:
        cache = self.machine.feature_cache(self.model)
        recordings = recordings_to_encode(cache, corpus, part)
        readers = cache.training_tokens([recording.samples() for recording in recordings])
        return list(zip(recordings, readers, strict=True))

    def _fit(self, head: PrototypeHead, videos: Videos) -> None:
        self._fit_codebook(head.codebook, videos)
        recordings, batches = [recording for recording, _ in videos], []
        with progress("Matching", sum(len(r.frames) for r in recordings)) as advance:
            for recording, reader in videos:
                for patches in self._patches(reader, np.arange(len(recording.frames))):
                    batches.append(head.codebook.best_matches(patches))
                    advance(len(patches))
        matches = torch.cat(batches)
        head.codebook.fit_codes(matches)
        examples = self._examples(recordings, head.codebook.codes(matches))
        fit_regressions(head, examples, self.model.tracks)

    def _choose_attention_share(self, head: SpiritPlusHead, videos: Videos) -> None:
        """Take the share with the best validation score. Without one, the default stays."""
        scores = {}
        for share in ATTENTION_SHARES:
            head.attention_share.fill_(share)
            if (score := validation_score(self.model, videos, self.machine)) is not None:
                scores[share] = score
        best = max(scores, key=scores.__getitem__, default=DEFAULT_ATTENTION_SHARE)
        head.attention_share.fill_(best)
        if scores:
            message = "Attention counts for %g and prototypes for %g, with validation %.1f"
            log.info(message, best, 1 - best, 100 * scores[best])

    def _fit_codebook(self, codebook: Codebook, videos: Videos) -> None:
        """Whiten by all videos alike. Find prototypes where classes show, above all rare ones."""
        rng, recordings = np.random.default_rng(self.train.seed), [r for r, _ in videos]
        even = np.concatenate([np.full(len(r.frames), 1 / len(r.frames)) for r in recordings])
        even /= even.sum()
        usual = []
        for tokens in self._sample_frames(videos, even, rng):
            patches = tokens.flatten(0, 1)
            usual.append(patches[rng.permutation(len(patches))[: PATCHES_PER_FRAME * len(tokens)]])
        codebook.fit_whitening(torch.cat(usual))

        by_class = rarity(recordings, self.model.tracks, self.model.card.classes)
        probabilities = by_class + EVEN_WEIGHT * max(by_class.sum(), 1) * even
        sample = self._sample_frames(videos, probabilities / probabilities.sum(), rng)
        unusual = torch.cat([codebook.unusual(tokens) for tokens in sample])
        codebook.fit_prototypes(unusual[rng.permutation(len(unusual))])

    def _sample_frames(
        self, videos: Videos, probabilities: Floats, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yield the tokens of some frames. `probabilities` covers all frames, video after video."""
        drawn = np.zeros(len(probabilities), bool)
        count = min(SAMPLED_FRAMES, len(probabilities))
        drawn[rng.choice(len(probabilities), count, replace=False, p=probabilities)] = True
        ends = np.cumsum([len(recording.frames) for recording, _ in videos])
        for (_, reader), own in zip(videos, np.split(drawn, ends[:-1]), strict=True):
            if own.any():
                yield from self._patches(reader, np.flatnonzero(own))

    def _patches(self, reader: Tokens, positions: Integers) -> Iterator[Tensor]:
        head, size = self.model.head, self.machine.runtime.eval_batch_size
        for batch in np.split(positions, range(size, len(positions), size)):
            tokens = torch.from_numpy(reader(batch)).to(self.machine.device.place).float()
            yield head.patches_and_grid(tokens)[0] if isinstance(head, SpiritPlusHead) else tokens

    def _examples(self, recordings: Sequence[Recording], codes: Tensor) -> Examples:
        tracks, card, place = self.model.tracks, self.model.card, codes.device
        videos = [tracks.labelled(recording.video) for recording in recordings]
        counts = [len(recording.frames) for recording in recordings]
        starts = np.cumsum([0, *counts])
        loader = ClipLoader(
            [recording.frames for recording in recordings],
            card.clip_len,
            card.stride,
            batch_size=1024,
            ends=[samples_at(video.seconds, card.fps) for video in videos],
            decode=False,
        )
        clips = [(starts[b.origin[:, 0]] + b.origin[:, 1])[b.index] for b in loader]
        flags = {}
        for level in self.model.head.outputs:
            task = tracks.task_at(level)
            rows = np.concatenate([task.flags(video, card.classes, level) for video in videos])
            is_known = np.concatenate([is_labelled(task, video) for video in videos])[:, None]
            marked = np.where(is_known, rows, np.nan)
            flags[level] = torch.tensor(marked, dtype=codes.dtype).to(place)
        video = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).to(place)
        return Examples(codes, video, torch.tensor(np.concatenate(clips), device=place), flags)


def rarity(recordings: Sequence[Recording], tracks: Tracks, classes: Classes) -> Floats:
    """Weigh all frames, video after video: each class shares a weight of 1 among its own."""
    weights = [np.zeros(len(recording.frames)) for recording in recordings]
    for task in tracks.tasks:
        videos = [task.labelled(recording.video) for recording in recordings]
        shares = 1 / task.counts(videos, classes).clip(min=1)
        for own, recording, video in zip(weights, recordings, videos, strict=True):
            flags = task.flags(video, classes, task.level)
            own[recording.positions(video.seconds)] += flags @ shares
    return np.concatenate(weights)


def fit_regressions(head: PrototypeHead, examples: Examples, tracks: Tracks) -> None:
    """Fit on all videos. Videos that are held out in turn choose the decay and the calibration."""
    clips, flags = examples.clips, examples.flags
    if (count := int(examples.video.max()) + 1) > 1:
        fold = examples.video % min(count, MAX_FOLDS)
    else:
        fold = 2 * torch.arange(len(examples.video), device=clips.device) // len(examples.video)
    answers = _ridge(head, examples, fold)

    def answers_under(decay: float) -> Outputs:
        weights = decay ** torch.arange(len(head.frame_weights)).flip(0)
        head.frame_weights.copy_(weights / weights.sum())
        return {level: head.over_clips(rows, clips) for level, rows in answers.items()}

    def score_of(level: str, scores: Tensor) -> float:
        known = ~flags[level][:, 0].isnan()
        truth, values = flags[level][known].cpu().numpy() > 0, scores[known].cpu().numpy()
        truth = truth.argmax(axis=1) if level in tracks.exclusive else truth
        clip_fold = fold[clips[known, -1]].cpu().numpy()
        held_out = [(truth[clip_fold == k], values[clip_fold == k]) for k in np.unique(clip_fold)]
        return np.nan_to_num(tracks.first.validation_score(held_out))

    def score(decay: float) -> float:
        """Triplets' parts count too: the rare triplets alone would choose by chance."""
        smoothed = answers_under(decay)
        own = [level for level in smoothed if tracks.task_at(level) is tracks.first]
        return sum(score_of(level, smoothed[level]) for level in own)

    evidence = head.evidence(answers_under(max(DECAYS, key=score)))
    for level, rows in flags.items():
        if (known := ~rows[:, 0].isnan()).any():
            calibration = _calibrate(evidence[level][known], rows[known], level in tracks.exclusive)
            head.get_buffer(f"regressions.{level}.calibration").copy_(calibration)


def _ridge(head: PrototypeHead, examples: Examples, fold: Tensor) -> Outputs:
    """Set the regressions. Return their answers for every frame [U, C], each without its fold."""
    codes, ends = examples.codes, examples.clips[:, -1]
    # A frame's squared inputs sum to about 1, whatever their number. The last is the bias's.
    mean, scale = codes.mean(dim=0), head.codebook.scale_of(codes)
    inputs = torch.cat([(codes - mean) / scale, torch.ones_like(codes[:, :1])], dim=1)
    penalty = head.options.penalty * torch.eye(inputs.shape[1], device=codes.device)
    # Levels that are labelled on the same frames share their equations.
    alike: dict[bytes, list[str]] = {}
    for level, rows in examples.flags.items():
        alike.setdefault(rows[:, 0].isnan().cpu().numpy().tobytes(), []).append(level)
    answers: Outputs = {}
    for levels in alike.values():
        targets = torch.cat([examples.flags[level] for level in levels], dim=1)
        known, equations = ~targets[:, 0].isnan(), []
        for k in range(int(fold.max()) + 1):
            rows = known & (fold[ends] == k)
            seen = inputs[ends[rows]]
            equations.append((seen.T @ torch.cat([seen, targets[rows]], dim=1)).double())

        def solve(summed: Tensor) -> Tensor:
            gram, moments = summed.tensor_split([len(penalty)], dim=1)
            return torch.cholesky_solve(moments, torch.linalg.cholesky(gram + penalty)).float()

        total = torch.stack(equations).sum(0)
        held_out = codes.new_empty(len(codes), targets.shape[1])
        for k, own in enumerate(equations):
            held_out[fold == k] = inputs[fold == k] @ solve(total - own)
        widths = [examples.flags[level].shape[1] for level in levels]
        answers |= dict(zip(levels, held_out.split(widths, dim=1), strict=True))
        for level, solution in zip(levels, solve(total).split(widths, dim=1), strict=True):
            weight = head.get_buffer(f"regressions.{level}.weight").copy_(solution[:-1].T / scale)
            head.get_buffer(f"regressions.{level}.bias").copy_(solution[-1] - weight @ mean)
    return answers


@torch.enable_grad()
def _calibrate(evidence: Tensor, flags: Tensor, is_exclusive: bool) -> Tensor:
    """Return one scale and shift for all classes, under the weights of the usual loss."""
    counts = flags.sum(dim=0).cpu().numpy()
    weights = positive_weights(counts, len(flags), MAX_POSITIVE_WEIGHT).to(flags.device)
    middle, spread = evidence.mean(), evidence.std(correction=0) + 1e-6
    # The scale's logarithm, so that it keeps the scores' order even if nothing was learnt.
    free = evidence.new_zeros(2, requires_grad=True)
    optimiser = torch.optim.LBFGS([free], line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        logits = free[0].exp() * (evidence - middle) / spread + free[1]
        if is_exclusive:
            loss = cross_entropy(logits, flags)
        else:
            loss = binary_cross_entropy_with_logits(logits, flags, pos_weight=weights)
        loss = loss + free.square().sum() / flags.numel()
        loss.backward()
        return loss.detach()

    optimiser.step(evaluate)
    scale = free[0].detach().exp() / spread
    return torch.stack([scale, free[1].detach() - scale * middle])
