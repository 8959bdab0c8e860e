"""Trying a stage's parts before the run starts, since its turn may be hours away."""

from __future__ import annotations

import os

import torch
from torch import Tensor

from spirit.config.plugins import is_code
from spirit.config.plugins.registries import SEQUENCE_MODELS
from spirit.config.schema import Config
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.causality import require_causal_head, require_true_claim
from spirit.models.create import head_of
from spirit.models.heads.base import HeadContext
from spirit.models.losses.base import own_losses
from spirit.training.experiment.plan import PlannedStage
from spirit.training.runtime.devices import Device
from spirit.training.runtime.memory import available_bytes

# The rows and the width of the random inputs.
ROWS, WIDTH = 8, 64


def try_user_parts(stage: PlannedStage, classes: Classes) -> None:
    """Test the causality and the `losses` of a user's head or sequence model, on random inputs."""
    config = stage.config
    try:
        with torch.random.fork_rng(devices=[]):
            if stage.objective.learns_from_clips and is_code(config.model.head):
                _try_head(config, classes)
            if stage.objective.on_top and is_code(config.sequence.model):
                _try_sequence_model(config, classes)
    except InputError:
        raise
    except Exception:
        # Only our own messages count, since any other error may come of the random inputs.
        return


def _labels(tracks: Tracks, classes: Classes) -> dict[str, Tensor]:
    labels = {
        level: torch.zeros(ROWS, len(names)) for level, names in tracks.levels(classes).items()
    }
    return labels | {level: torch.zeros(ROWS).long() for level in tracks.exclusive}


def _try_head(config: Config, classes: Classes) -> None:
    (kind, options), tracks, clip_len = head_of(config), Tracks.of(config), config.data.clip_len
    grid = getattr(options, "grid", kind.grid) or 2
    shapes = [(WIDTH, grid, grid)] * len(kind.stages)
    levels = tracks.levels(classes)
    head = kind(
        HeadContext(levels, tracks.first.level, classes.ontology, shapes, clip_len), options
    )
    require_causal_head(head, (len(shapes) * grid**2, WIDTH), config.model.head)
    tokens = torch.randn(ROWS, len(shapes) * grid**2, WIDTH)
    index = torch.arange(ROWS)[:, None].expand(-1, clip_len)
    own_losses(head, head(tokens, index), _labels(tracks, classes))


def _try_sequence_model(config: Config, classes: Classes) -> None:
    kind, tracks = SEQUENCE_MODELS.find(config.sequence.model), Tracks.of(config)
    from spirit.training.objectives.sequence import task_of_stage

    task = task_of_stage(config)
    level, count = task.level, len(task.class_names(classes))
    model = kind(WIDTH, count, kind.Options(**config.sequence.options))
    require_true_claim(model, config.sequence.model)
    lengths = torch.tensor([ROWS])
    videos = model(torch.randn(1, ROWS, WIDTH), lengths).reshape(-1, ROWS, count)[-1:]
    real = torch.ones(1, ROWS).bool()
    outputs = {level: videos[0], "lengths": lengths, "videos": videos, "real": real}
    own_losses(model, outputs, {level: _labels(tracks, classes)[level]})


def check_memory(stage: PlannedStage, classes: Classes) -> None:
    """Refuse a head that needs more memory than there is, before the system kills the run."""
    config = stage.config
    if not stage.objective.learns_from_clips:
        return
    device = Device.choose(config.runtime)
    # Processes on the CPU share one memory.
    sharing = 1 if device.is_cuda else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    available = available_bytes(device) // sharing
    (head, options), levels = head_of(config), Tracks.of(config).levels(classes)
    per_clip = head.bytes_per_clip(levels, options, training=True)
    per_process = config.train.batch_size // int(os.environ.get("WORLD_SIZE", 1))
    clips = per_process // config.runtime.accumulate
    if clips * per_clip <= available:
        return
    cures = [head.memory_advice] if head.memory_advice else []
    for passes in range(config.runtime.accumulate + 1, per_process + 1):
        if per_process % passes == 0 and per_process // passes * per_clip <= available / 2:
            cures.insert(0, f"runtime.accumulate = {passes}, which gives the same updates")
            break
    counts = ", ".join(f"{len(names):,} {level}" for level, names in levels.items())
    raise InputError(
        f"with these classes ({counts}), the head {config.model.head} needs about "
        f"{clips * per_clip / 1e9:.0f} GB of memory for {clips} clips at a time, and "
        f"{available / 1e9:.1f} GB is available. Try {'; or '.join(cures or ['fewer classes'])}"
    )
