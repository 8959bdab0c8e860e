"""Starting a model from the weights of another, whose head and classes may differ."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from spirit.config.plugins.trust import portable
from spirit.data.labels.classes import name_key
from spirit.errors import log, some
from spirit.models.pretrained.checkpoints import load_strictly
from spirit.models.recogniser import Recogniser

HEADS_THAT_SHARE_LAYERS = {"spirit", "spirit-plus"}


def transfer_weights(start: Recogniser, model: Recogniser) -> None:
    """Copy every weight that has a place. Rows per class follow their names; new ones stay new."""
    weights, earlier = model.state_dict(), start.state_dict()
    heads = {portable(model.card.model.head), portable(start.card.model.head)}
    same_head = len(heads) == 1 or heads == HEADS_THAT_SHARE_LAYERS
    same_classes = model.card.classes == start.card.classes
    fresh = []
    for key, value in weights.items():
        if key not in earlier or not (same_head or key.startswith("backbone.")):
            fresh.append(key)
            continue
        classes, earlier_classes = _row_classes(model, key), _row_classes(start, key)
        if classes and earlier_classes:
            if value.shape[1:] == earlier[key].shape[1:]:
                _copy_rows(earlier[key], earlier_classes, value, classes)
        elif value.shape == earlier[key].shape or same_classes or key.startswith("backbone."):
            # If the shapes differ here, an option does, which loading then reports.
            weights[key] = earlier[key]
        else:
            fresh.append(key)
    load_strictly(model, weights, "the run to start from")
    # A head that is fitted in closed form always starts anew.
    if fresh and model.head.takes_steps:
        layers = dict.fromkeys(".".join(key.split(".")[:4]) for key in fresh)
        log.info("New in this model, and so untrained: %s", some(layers, 3))


def _row_classes(model: Recogniser, key: str) -> Sequence[str] | None:
    for name, classes in model.head.per_class_parameters().items():
        if f"{key}.".startswith(f"head.{name}."):
            return classes
    return None


def _copy_rows(
    source: Tensor, source_classes: Sequence[str], target: Tensor, classes: Sequence[str]
) -> None:
    source_rows = {name_key(name): row for row, name in enumerate(source_classes)}
    for row, name in enumerate(classes):
        if name_key(name) in source_rows:
            target[row] = source[source_rows[name_key(name)]]
