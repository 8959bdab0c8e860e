"""Scoring a model on the validation videos during training."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from spirit.data.sampling import Recording
from spirit.inference.clips import clip_outputs
from spirit.inference.token_cache import Tokens
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.machine import Machine


def validation_score(
    model: Recogniser, videos: Sequence[tuple[Recording, Tokens | None]], machine: Machine
) -> float | None:
    """Return the task's score, of which higher is better, or None if nothing can be scored.

    Args:
        videos: Each recording, with the reader of its cached tokens if it has one.
    """
    task, scored = model.task, []
    where = machine.device, machine.runtime, machine.processes
    for recording, tokens in videos:
        video = task.labelled(recording.video)
        if not len(video.numbers):
            continue
        logits = clip_outputs(model, recording.frames, video.seconds, *where, tokens)
        scored.append((task.targets(video, model.card.classes, task.level), logits[task.level]))
    score = task.validation_score(scored) if scored else np.nan
    return None if np.isnan(score) else score
