"""What an objective declares, and what the training loop needs from it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from spirit.config import options as declared
from spirit.config.plugins import is_code
from spirit.config.plugins.registries import LOSSES, OBJECTIVES
from spirit.config.schema import Config, Stage
from spirit.data.corpus import Corpus
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.evaluation.tasks.tracks import Tracks
from spirit.loader._labels import LEVELS
from spirit.models.create import create_for_training, head_of
from spirit.models.losses.create import loss_of
from spirit.models.recogniser import Recogniser
from spirit.training.clips import MicroBatch
from spirit.training.runtime.devices import Tensors
from spirit.training.runtime.machine import Machine

# Runs forward and returns a loss, which the loop then takes backward.
Pass = Callable[[], Tensor]
# The keys of `[train]` that shape the loss on labels.
LABEL_LOSS_KEYS = (
    *("train.loss", "train.loss_options", "train.head_weights", "train.max_positive_weight"),
    *("train.mixup", "train.label_smoothing"),
)


@dataclass(frozen=True)
class StageContext:
    """What a stage's objective is made from. `corpus.config` has the stage's own settings."""

    stage: Stage
    model: Recogniser
    teachers: Sequence[Recogniser]
    corpus: Corpus
    machine: Machine


class Objective:
    """What one stage minimises, on which batches. A subclass needs `steps`, `batches` and `passes`.

    Attributes:
        Options: What a stage may set in its `options`.
        reads: The tables and keys of the config that it reads, besides `[data]` and `[runtime]`.
            The run's `config.toml` lists these.
        teacher_counts: How many teachers it takes.
        teachers_share_clips: Whether its teachers need the student's form of clip.
        learns_from_clips: Whether it trains the backbone and the head, by `[train]`.
        needs_videos: Whether the split must have training videos.
        keeps_classes: Whether the dataset must have the classes of the model in `train.init`.
        on_top: Whether `module` is new, and the model of `start` stays as it is beneath it. Such a
            stage follows all others, and its weights file holds both.
        module: What is trained.
        train: The optimiser's settings.
        steps: Updates per epoch.
        accumulate: Micro-batches per update in this process.
        logged_terms: The named parts of the present update's loss, for the log.
    """

    Options: ClassVar[type[declared.Options]] = declared.Options
    reads: ClassVar[tuple[str, ...]] = ("model.", "train.")
    teacher_counts: ClassVar[range] = range(1)
    teachers_share_clips: ClassVar[bool] = False
    learns_from_clips: ClassVar[bool] = True
    needs_videos: ClassVar[bool] = True
    keeps_classes: ClassVar[bool] = False
    on_top: ClassVar[bool] = False

    def __init__(self, context: StageContext) -> None:
        self.name = context.stage.name
        self.model = context.model
        self.config = context.corpus.config
        self.machine = context.machine
        self.options = declared.parse_options(self.Options, context.stage.options, "options")
        self.module: nn.Module = self.model
        self.train = self.config.train
        self.steps = 0
        self.accumulate = self.config.runtime.accumulate
        self.logged_terms: dict[str, Tensor] = {}

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuse a stage's settings that cannot work, before any stage is trained."""
        head, _ = head_of(config)
        train = config.train
        if not cls.learns_from_clips:
            return
        if not head.takes_steps:
            raise InputError(
                f"the head {config.model.head} is fitted in closed form, and this recipe trains by "
                "gradient steps. Set model.head = 'spirit' and model.text = 'learned'"
            )
        loss_of(train.loss or task_named(config.task).loss, train.loss_options, "train")
        is_cached = config.model.frozen_blocks == "all" and train.augment == "none"
        if config.data.lookback and (train.mixup or not is_cached):
            raise InputError(
                "data.lookback needs the backbone's cached output. Set fast.enabled = true; or "
                "model.frozen_blocks = 'all' and train.augment = 'none', without train.mixup"
            )
        shares = int(os.environ.get("WORLD_SIZE", 1)) * config.runtime.accumulate
        if train.batch_size % shares:
            raise InputError(
                f"train.batch_size = {train.batch_size} is the batch of all GPUs together, so it "
                f"must be a multiple of processes x runtime.accumulate = {shares}"
            )

    @classmethod
    def unused_settings(cls, config: Config) -> Iterator[tuple[str, str]]:
        """Yield the keys among `reads` that these settings leave without effect, with reasons.

        The stage is not given them, and the run's `config.toml` does not list them.
        """
        train = config.train
        if "model." in cls.reads:
            head, options = head_of(config)
            if head.text_model(options) != "dinotxt":
                yield "model.text_weights", "the head's text model is not dinotxt"
            if train.init:
                yield "model.backbone_weights", "the weights come from train.init"
        if "train." not in cls.reads:
            return
        if config.model.frozen_blocks == "all":
            yield "train.backbone_lr", "the whole backbone is frozen"
            yield "runtime.checkpoint_activations", "the whole backbone is frozen"
        if train.optimizer != "sgd":
            yield "train.momentum", "train.optimizer is not sgd"
        if not (train.warmup_epochs or train.schedules):
            yield "train.warmup_from", "train.warmup_epochs is 0"
        for key in ("cosine_to",) if train.schedule == "step" else ("decay_rate", "decay_epochs"):
            yield f"train.{key}", f"train.schedule is {train.schedule}"
        yield from _unused_by_loss(config)

    @classmethod
    def create_model(cls, corpus: Corpus, start: Recogniser | None) -> Recogniser:
        """Make the stage's model, from published weights or from those of `start`."""
        return create_for_training(corpus, start)

    @property
    def state(self) -> nn.Module:
        """Everything that an update changes, and so that a stopped run must save."""
        return self.module

    def batches(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        """Yield `accumulate` micro-batches for each update of an epoch after the first `skip`."""
        raise NotImplementedError

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        """Return one pass through `net`, which wraps `module`, for each micro-batch.

        Their losses are summed, and then averaged over processes.
        """
        raise NotImplementedError

    def log_terms(self, losses: Mapping[str, Tensor]) -> None:
        """Have parts of a pass's loss logged by name. Those of one update are summed."""
        for name, loss in losses.items():
            self.logged_terms[name] = self.logged_terms.get(name, 0) + loss.detach().float()

    def validate(self) -> float | None:
        """Score the validation videos, if there are any. Higher is better."""
        return None


def _unused_by_loss(config: Config) -> Iterator[tuple[str, str]]:
    tracks = Tracks.of(config)
    name = config.train.loss or tracks.first.loss
    if is_code(name) or is_code(config.task):
        return
    for key in ("head_weights", "max_positive_weight"):
        if key not in LOSSES.find(name).train_keys:
            yield f"train.{key}", f"the loss {name} does not use it"
    if all(task.is_exclusive for task in tracks.tasks):
        yield "train.max_positive_weight", f"each frame has one of the {tracks.first.name}"
    outputs = [task.level for task in tracks.tasks]
    if tracks.first.track == "triplet":
        outputs = list(dict.fromkeys([*LEVELS, *outputs]))
    for output in config.train.head_weights:
        if output not in outputs:
            yield f"train.head_weights.{output}", f"the model's outputs are {', '.join(outputs)}"


def objective_of(stage: Stage) -> type[Objective]:
    return OBJECTIVES.find(stage.objective)
