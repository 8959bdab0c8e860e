"""Count the arithmetic of training triplet configs, on the meta device: no data or weights needed.

    python benches/recipe_cost.py allcenters allcenters-fast

It counts the multiply-adds of matrix products, attention and convolutions, forward and backward,
for each labelled training frame. Validation and the encoding of cached tokens are included.
"""

import sys
from collections.abc import Callable

import torch
from spirit.config.experiments import load_config
from spirit.config.schema import Config
from spirit.config.stages import stage_config
from spirit.data.labels.classes import published
from spirit.models.create import random_model
from torch.utils.flop_counter import FlopCounterMode


def gmacs(work: Callable[[], object]) -> float:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 2e9


def stage_gmacs(config: Config) -> float:
    data = config.data
    with torch.device("meta"):
        model = random_model(config, published("multibypass")).to("meta")
        if config.train.reorder_attention:
            model.head.reorder_for_speed()
        index = torch.arange(len(model.card.offsets))[None]
        pixels = torch.zeros(index.shape[1], *data.size, 3, dtype=torch.uint8)
        tokens = torch.zeros(index.shape[1], *model.tokeniser.shape)
    is_cached = model.fixed_tokens and config.train.augment == "none"

    def step() -> None:
        outputs = model.train()(tokens if is_cached else model.frozen(pixels), index)
        sum(logits.sum() for logits in outputs.values()).backward()

    training = gmacs(step)
    encoding = gmacs(lambda: model.encode(pixels[:1]))
    deciding = gmacs(lambda: model.run_head(tokens, index))
    validated = data.val_share / (1 - data.val_share - data.test_share)
    once = (1 + validated) * encoding if is_cached else 0
    validation = validated * (deciding if is_cached else encoding + deciding)
    return once + config.train.epochs * (training + validation)


for name in sys.argv[1:]:
    config, total = load_config(name), 0
    for stage in config.stages:
        if stage.objective != "supervised":
            sys.exit(f"{name}: only supervised stages are counted, and {stage.name} is not one")
        settings = stage_config(config, stage)
        total += (cost := stage_gmacs(settings))
        print(f"{name}, {stage.name}: {settings.train.epochs} epochs, {cost:,.0f} GMACs")
    print(f"{name}: {total:,.0f} GMACs for each training frame")
