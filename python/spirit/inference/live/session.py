"""`spirit live`: predictions for a source as it plays."""

from __future__ import annotations

import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import av
import numpy as np

from spirit.errors import InputError, counted, log
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.live.feed import Feed
from spirit.inference.live.source import LiveSource, upright_rgb
from spirit.models.card import open_card
from spirit.storage.runs.folder import weights_of

if TYPE_CHECKING:
    from spirit.inference import Stream


@dataclass(frozen=True)
class Request:
    run: Path
    threshold: float = 0.5
    device: Literal["auto", "cpu", "cuda"] = "auto"


def live(request: Request, source: LiveSource) -> Generator[dict[str, Any], None, None]:
    """Yield each prediction as soon as it is made, and log the latency at the end."""
    card = open_card(weights_of(request.run))
    if not card.can_stream:
        raise InputError(
            f"{request.run}: a {card.sequence} needs the whole video; train with a causal "
            "sequence.model"
        )
    # Reading starts first, or what a camera sends while the model loads would queue up.
    feed: Feed[av.VideoFrame] = Feed(card.fps, source.is_file)
    feed.start(source.frames())

    from spirit.inference import Stream

    stream = Stream(request.run, device=request.device)
    tracks = Tracks.named(card.task, card.further)
    latencies: list[float] = []
    start: float | None = None
    reported = -1.0
    log.info("Reading %s", source.name)
    try:
        while taken := feed.take():
            sample, waiting_since = taken
            is_step = round(sample.seconds * card.fps) % card.samples_per_label == 0
            if start is None and card.sequence and not is_step:
                continue
            start = sample.seconds if start is None else start
            stream.push(upright_rgb(sample.frame), seconds=sample.seconds)
            if stream.seconds is None or stream.seconds == reported:
                continue
            reported = stream.seconds
            said = {task.track: _said(task, stream, request.threshold) for task in tracks.tasks}
            latencies.append(time.monotonic() - waiting_since)
            yield {
                "time": round(start + reported, 6),
                **said.pop(tracks.first.track),
                **({"tracks": said} if said else {}),
                "latency": round(latencies[-1], 4),
                "dropped": feed.dropped,
            }
    finally:
        if latencies:
            log.info(
                "%s, %s dropped. Latency: median %.0f ms, 95th percentile %.0f ms, most %.0f ms",
                counted(len(latencies), "prediction"),
                counted(feed.dropped, "sample"),
                *1000 * np.percentile(latencies, [50, 95, 100]),
            )


def _said(task: Task, stream: Stream, threshold: float) -> dict[str, Any]:
    names, scores = stream.tracks[task.track], stream.scores[task.track]
    order = np.argsort(-scores, kind="stable")
    shown = order[: int(scores.any())] if task.is_exclusive else order[scores[order] >= threshold]
    return {
        "labels": [names[id] for id in shown],
        "scores": {name: round(s, 6) for name, s in zip(names, scores.tolist(), strict=True)},
    }
