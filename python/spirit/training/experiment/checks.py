"""The checks before a run that need its parts: their options, and memory. Imports torch."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from spirit.config.options import parse_options
from spirit.config.plugins import is_code
from spirit.config.plugins.registries import SEQUENCE_MODELS
from spirit.config.schema import Config, Stage
from spirit.config.stages import require_clip_form, stage_config
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.card import open_card, read_card
from spirit.models.create import head_of
from spirit.models.heads.base import HeadContext
from spirit.models.losses.base import own_losses
from spirit.storage.runs.folder import weights_of
from spirit.training.objectives.base import objective_of
from spirit.training.runtime.devices import Device
from spirit.training.runtime.memory import available_bytes

# Of the made-up inputs on which a user's `losses` is tried: their rows, and their width.
ROWS, WIDTH = 8, 64


def check_parts(config: Config) -> None:
    """Import every stage's objective, and let it check its settings and its other parts."""
    for stage in config.stages:
        objective, own = objective_of(stage), stage_config(config, stage)
        parse_options(objective.Options, stage.options, f"stages.{stage.name}.options")
        if config.data.features and (own.train.init or not objective.on_top):
            raise InputError("data.features trains a new sequence model alone, without train.init")
        has_start = stage.start or config.data.features
        if objective.on_top and not (has_start and stage is config.stages[-1]):
            raise InputError(f"stage {stage.name}: a sequence model comes last, and needs a start")
        if own.train.init:
            open_card(weights_of(own.train.init))
        _check_teachers(stage, config)
        try:
            objective.check(own)
        except InputError as error:
            raise InputError(f"stage {stage.name}: {error}") from None


def _check_teachers(stage: Stage, config: Config) -> None:
    objective, stages = objective_of(stage), {other.name: other for other in config.stages}
    if len(stage.teachers) not in objective.teacher_counts:
        counts = objective.teacher_counts
        wanted = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        raise InputError(
            f"stage {stage.name}: has {len(stage.teachers)} teachers, and the objective "
            f"{stage.objective} takes {wanted}"
        )
    for teacher in stage.teachers if objective.teachers_share_clips else ():
        if teacher in stages:
            form: object = stage_config(config, stages[teacher]).data
        else:
            form = read_card(weights_of(Path(teacher)))
        require_clip_form(stage_config(config, stage), form, teacher)


def check_losses(config: Config, classes: Classes) -> None:
    """Try the `losses` of the user's parts on made-up inputs: their stage may be hours away."""
    task = task_named(config.task)
    for stage in config.stages:
        own, objective = stage_config(config, stage), objective_of(stage)
        levels = Tracks.of(own).levels(classes)
        labels: dict[str, Tensor] = {
            level: torch.zeros(ROWS).long()
            if level in Tracks.of(own).exclusive
            else torch.zeros(ROWS, len(names))
            for level, names in levels.items()
        }
        if objective.learns_from_clips and is_code(own.model.head):
            with _trial():
                kind, options = head_of(own)
                grid = getattr(options, "grid", kind.grid) or 2
                shapes = [(WIDTH, grid, grid)] * len(kind.stages)
                context = HeadContext(
                    levels, task.level, classes.ontology, shapes, own.data.clip_len
                )
                head, tokens = (
                    kind(context, options),
                    torch.randn(ROWS, len(shapes) * grid**2, WIDTH),
                )
                index = torch.arange(ROWS)[:, None].expand(-1, own.data.clip_len)
                own_losses(head, head(tokens, index), labels)
        if objective.on_top and is_code(own.sequence.model):
            with _trial():
                model, count = SEQUENCE_MODELS.find(own.sequence.model), len(levels[task.level])
                part = model(WIDTH, count, model.Options(**own.sequence.options))
                lengths, real = torch.tensor([ROWS]), torch.ones(1, ROWS).bool()
                videos = part(torch.randn(1, ROWS, WIDTH), lengths).reshape(-1, ROWS, count)[-1:]
                outputs = {
                    task.level: videos[0],
                    "lengths": lengths,
                    "videos": videos,
                    "real": real,
                }
                own_losses(part, outputs, {task.level: labels[task.level]})


@contextmanager
def _trial() -> Iterator[None]:
    """Only our own messages count: any other error may come of the made-up inputs."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except InputError:
        raise
    except Exception:
        return


def check_memory(config: Config, classes: Classes) -> None:
    """Refuse a head that needs more memory than there is, before the system kills the run."""
    device = Device.choose(config.runtime)
    # Processes on the CPU share one memory.
    sharing = 1 if device.is_cuda else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    available = available_bytes(device) // sharing
    for stage in config.stages:
        settings = stage_config(config, stage)
        head, options = head_of(settings)
        levels = Tracks.of(settings).levels(classes)
        shares = int(os.environ.get("WORLD_SIZE", 1)) * settings.runtime.accumulate
        clips, batch_size = settings.train.batch_size // shares, settings.train.batch_size
        per_clip = head.bytes_per_clip(levels, options, training=True)
        if clips * per_clip <= available:
            continue
        cures = [head.memory_advice] if head.memory_advice else []
        for passes in range(settings.runtime.accumulate + 1, batch_size + 1):
            split = shares // settings.runtime.accumulate * passes
            if batch_size % split == 0 and batch_size // split * per_clip <= available / 2:
                cures.insert(0, f"runtime.accumulate = {passes}, which gives the same updates")
                break
        counts = ", ".join(f"{len(names):,} {level}" for level, names in levels.items())
        raise InputError(
            f"with these classes ({counts}), the head {settings.model.head} needs about "
            f"{clips * per_clip / 1e9:.0f} GB of memory for {clips} clips at a time, and "
            f"{available / 1e9:.1f} GB is available. Try {'; or '.join(cures or ['fewer classes'])}"
        )
