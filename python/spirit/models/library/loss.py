"""`spirit.create_loss`: the loss that `spirit train` minimises, for a loop of your own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from spirit.errors import InputError
from spirit.models.library.modules import ClipModel
from spirit.models.losses.base import LossContext, own_losses
from spirit.models.losses.create import loss_of

GivenLabels = Mapping[str, Any] | ArrayLike | Tensor


class ClipLoss(nn.Module):
    """Compares a model's outputs with a batch's labels. `create_loss` returns one."""

    def __init__(self, model: ClipModel, training_labels: GivenLabels | None) -> None:
        super().__init__()
        network, train = model.network, model.train_settings
        self._class_names, self._ontology = model.class_names, model.ontology
        self._main_output, self._exclusive = network.task.level, network.tracks.exclusive
        # A function is no submodule, so the head's parameters do not become the loss's.
        self._head_losses = lambda outputs, labels: own_losses(network.head, outputs, labels)
        counts = {name: torch.zeros(len(names)) for name, names in model.class_names.items()}
        frames = 0
        if training_labels is not None:
            for name, labels in self._by_output(training_labels, torch.device("cpu")).items():
                frames = len(labels)
                if name in self._exclusive:
                    labels = nn.functional.one_hot(labels[labels >= 0], len(counts[name]))
                counts[name] = labels.sum(dim=0)
        kind, options = loss_of(train.loss or network.task.loss, train.loss_options, "train")
        arrays = {name: count.long().numpy() for name, count in counts.items()}
        self.loss = kind(LossContext(arrays, frames, self._exclusive, train), options)

    def forward(self, outputs: Mapping[str, Tensor], labels: GivenLabels) -> Tensor:
        """Return the mean loss of a batch.

        Args:
            outputs: What the model returned.
            labels: A batch's `labels` from the loader, or those of the main output alone: zeros and
                ones [B, classes] for triplets and events, or ids [B] for phases.
        """
        if not isinstance(outputs, Mapping):
            raise InputError("the loss takes the model's whole dict of outputs, not one tensor")
        logits = outputs[self._main_output]
        device = logits.device
        by_output = self._by_output(labels, device)
        if (labelled := len(by_output[self._main_output])) != len(logits):
            raise InputError(f"there are logits for {len(logits)} clips, but labels for {labelled}")
        head_losses = self._head_losses(outputs, by_output).values()
        return self.loss.to(device)(outputs, by_output) + sum(head_losses)

    def _by_output(self, labels: GivenLabels, device: torch.device) -> dict[str, Tensor]:
        given = labels if isinstance(labels, Mapping) else {self._main_output: labels}
        tensors = {
            name: self._checked(name, torch.as_tensor(given[name], device=device))
            for name in self._class_names
            if name in given
        }
        for name in [name for name in self._class_names if name not in tensors]:
            is_part_of_triplets = name in ("i", "v", "t", "iv", "it") and "ivt" in tensors
            if not (self._ontology and is_part_of_triplets):
                raise InputError(f"the model has the output {name!r}, but the labels do not")
            # An instrument, verb, target or pair is present if any of its triplets is.
            triplets = tensors["ivt"]
            places = torch.as_tensor(self._ontology.class_of(name), device=device)
            empty = triplets.new_zeros(len(triplets), len(self._class_names[name]))
            tensors[name] = empty.scatter_reduce(1, places.expand_as(triplets), triplets, "amax")
        return {name: tensors[name] for name in self._class_names}

    def _checked(self, name: str, labels: Tensor) -> Tensor:
        classes = len(self._class_names[name])
        if name in self._exclusive:
            are_ids = labels.ndim == 1 and not labels.is_floating_point()
            if not are_ids or labels.long().min() < -1 or labels.long().max() >= classes:
                raise InputError(
                    f"the labels of {name!r} must be ids from 0 to {classes - 1}, or -1 for none, "
                    "in the shape [B]"
                )
            return labels.long()
        if labels.shape[1:] != (classes,):
            raise InputError(
                f"the labels of {name!r} must be zeros and ones of shape [B, {classes}], but their "
                f"shape is {list(labels.shape)}"
            )
        labels = labels.float()
        if not ((labels >= 0) & (labels <= 1)).all():
            raise InputError(f"the labels of {name!r} must lie between 0 and 1, and some do not")
        return labels


def create_loss(model: ClipModel, training_labels: GivenLabels | None = None) -> ClipLoss:
    """Return the loss of the model's config. For SPIRIT, that is the paper's Eq. 27 and 31.

    Args:
        model: From `create_model` or `load_model`. A loaded model gets the default loss.
        training_labels: The labels of all training frames, in the form that the loss takes for a
            batch. They give a rare class's positives more weight, as in `spirit train`. Without
            them, all classes weigh the same.
    """
    return ClipLoss(model, training_labels)
