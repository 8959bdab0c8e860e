"""Learning from labelled clips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest

from torch import Tensor, nn

from spirit.evaluation.tasks.tracks import known_key
from spirit.models.losses.base import own_losses, scalar
from spirit.models.losses.create import create_loss
from spirit.training.clips import AUGMENTATIONS, Clips, MicroBatch
from spirit.training.mixup import as_probabilities, draw_share, mix, smooth
from spirit.training.objectives.base import Objective, Pass, StageContext
from spirit.training.runtime.devices import Arrays, Tensors
from spirit.training.runtime.tuning import tune_loss
from spirit.training.validation import validation_score

# A logit whose probability is so near 0 that, against the label 0, it has no loss or gradient.
MASKED_LOGIT = -30.0


class Supervised(Objective):
    """Minimises `train.loss` and the head's own losses. Validation is by the task's score.

    Args:
        needs_frames: Decode frames even where stored tokens would do for this model.
        targets: For each training recording, labels [labelled seconds, C] to use instead.
    """

    def __init__(
        self, context: StageContext, *, needs_frames: bool = False, targets: Sequence[Arrays] = ()
    ) -> None:
        super().__init__(context)
        model, config, machine = self.model, self.config, self.machine
        train, val = context.corpus.recordings("train"), context.corpus.recordings("val")
        self.val = val
        augment, tokens = AUGMENTATIONS[config.train.augment], []
        if model.fixed_tokens and not (augment or needs_frames or config.train.mixup):
            samples = [recording.samples() for recording in (*train, *val)]
            tokens = machine.feature_cache(model).training_tokens(samples, required=True)
        self.clips = Clips(train, model, config, machine, augment, tokens[: len(train)], targets)
        self.val_tokens = tokens[len(train) :]
        self.steps = self.clips.steps
        name, videos = config.train.loss or model.task.loss, [r.video for r in train]
        self.criterion = create_loss(name, config.train.loss_options, model, videos, config.train)
        tune_loss(self.criterion.to(machine.device.place), machine)

    @property
    def state(self) -> nn.Module:
        if not self.criterion.state_dict():
            return self.module
        return nn.ModuleDict({"model": self.module, "loss": self.criterion})

    def batches(self, epoch: int, skip: int) -> Iterator[MicroBatch]:
        return self.clips.epoch(epoch, skip)

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        return [partial(self._pass, net, self.softened(batch)) for batch in batches]

    def softened(self, batch: Tensors) -> Tensors:
        """Apply `train.label_smoothing` and `train.mixup` to a micro-batch."""
        train, head = self.config.train, self.model.head
        if not (train.label_smoothing or train.mixup):
            return batch
        labels = {}
        for level in head.outputs:
            rows = as_probabilities(batch[level], len(head.context.classes[level]))
            labels[level] = smooth(
                rows, train.label_smoothing, level in self.model.tracks.exclusive
            )
        keys = map(known_key, self.model.tracks.tasks)
        labels |= {key: batch[key].float() for key in keys if key in batch}
        if not train.mixup:
            return batch | labels
        return batch | mix(batch["frames"], batch["index"], labels, draw_share(train.mixup))

    def _pass(self, net: nn.Module, batch: Tensors) -> Tensor:
        with self.machine.device.autocast():
            outputs = net(self.hidden(batch), batch["index"])
        return self.loss(outputs, batch)

    def hidden(self, batch: Tensors) -> Tensor:
        """Return what the frozen blocks make of a micro-batch's frames."""
        return batch["tokens"].float() if "tokens" in batch else self.model.frozen(batch["frames"])

    def labels(self, batch: Tensors) -> Tensors:
        """Return a micro-batch's labels for the head's levels, as a loss takes them."""
        exclusive = self.model.tracks.exclusive
        return {
            level: batch[level] if level in exclusive else batch[level].float()
            for level in self.model.head.outputs
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """Return this micro-batch's share of the update's loss."""
        outputs, labels = self._where_known(outputs, batch)
        name = (self.config.train.loss or self.model.task.loss).rpartition(":")[2]
        total = scalar(self.criterion(outputs, labels), f"the loss {name}")
        self.log_terms({name: total / self.accumulate})
        for name, extra in own_losses(self.model.head, outputs, labels).items():
            self.log_terms({name: extra / self.accumulate})
            total = total + extra
        return total / self.accumulate

    def _where_known(self, outputs: Tensors, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Mask the frames that are not annotated for a track, so that they add no loss."""
        outputs, labels = dict(outputs), self.labels(batch)
        for level in labels:
            if (key := known_key(self.model.tracks.task_at(level))) in batch:
                known = batch[key][:, None] == 1
                outputs[level] = outputs[level].where(known, MASKED_LOGIT)
                labels[level] = labels[level] * known
        return outputs, labels

    def validate(self) -> float | None:
        videos = list(zip_longest(self.val, self.val_tokens))
        return validation_score(self.model, videos, self.machine)
