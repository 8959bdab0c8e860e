"""Learning from the mean scores of any number of teachers, which run once, before training."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from spirit.config.options import Options
from spirit.config.schema import Share
from spirit.data.corpus import Corpus
from spirit.data.records import Video
from spirit.errors import counted, log
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.clips import Levels, clip_outputs
from spirit.inference.offline import scores_of
from spirit.inference.token_cache import Tokens
from spirit.models.recogniser import Recogniser
from spirit.training.objectives.base import StageContext
from spirit.training.objectives.supervised import Supervised
from spirit.training.runtime.machine import Machine

MAX_TEACHERS = 64


class SoftLabelOptions(Options):
    """`weight` is the teachers' share of each label. The rest is the true label."""

    weight: Share = 1


def teacher_scores(teacher: Recogniser, corpus: Corpus, machine: Machine) -> Iterator[Levels]:
    """Yield each training video's scores at its labelled seconds, from unaugmented clips.

    The clips have the teacher's size, rate and length, whatever the student's are.
    """
    config, device = corpus.config, machine.device
    recordings = corpus.for_model(teacher.card).recordings("train")
    readers: Sequence[Tokens | None] = [None] * len(recordings)
    if teacher.fixed_tokens:
        readers = machine.feature_cache(teacher).training_tokens([r.samples() for r in recordings])
    for recording, tokens in zip(recordings, readers, strict=True):
        labelled = Tracks.of(config).labelled(recording.video).seconds
        if not len(labelled):
            yield {}
            continue
        # A sequence model sees every second, as it would without labels.
        seconds = recording.seconds if teacher.sequences else labelled
        outputs = clip_outputs(
            teacher, recording.frames, seconds, device, machine.runtime, machine.processes, tokens
        )
        rows = np.searchsorted(seconds, labelled)
        scores = scores_of(teacher, outputs, device)
        yield {level: scores[level][rows] for level in teacher.head.outputs if level in scores}


def soft_labels(
    student: Recogniser, video: Video, scores: Sequence[Levels], weight: float
) -> Levels:
    """Return a video's labels [seconds, C] at each of the student's levels.

    A level takes the mean of the teachers that predict it. Without any, it keeps its true labels.
    """
    tracks, taught = student.tracks, defaultdict(list)
    for levels in scores:
        for level, rows in levels.items():
            taught[level].append(rows)
    labels = {}
    for level in student.head.outputs:
        flags = tracks.task_at(level).flags(tracks.labelled(video), student.card.classes, level)
        true = flags.astype(np.float32)
        mean = np.mean(taught[level], axis=0) if taught[level] else true
        labels[level] = weight * mean + (1 - weight) * true
    return labels


class SoftLabels(Supervised):
    """`train.loss`, against the teachers' probabilities in place of the labels."""

    Options = SoftLabelOptions
    teacher_counts = range(1, MAX_TEACHERS + 1)

    def __init__(self, context: StageContext) -> None:
        corpus, teachers = context.corpus, context.teachers
        log.info("Scoring the training videos with %s", counted(len(teachers), "teacher"))
        scores = []
        for teacher in teachers:
            scores.append(list(teacher_scores(teacher, corpus, context.machine)))
            # It does not run again, so the student may have its place on the GPU.
            teacher.cpu()
        weight = SoftLabelOptions(**context.stage.options).weight
        targets = [
            soft_labels(context.model, recording.video, of_video, weight)
            for recording, *of_video in zip(corpus.recordings("train"), *scores, strict=True)
        ]
        super().__init__(context, targets=targets)
