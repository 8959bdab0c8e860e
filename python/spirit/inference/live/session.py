"""`spirit live`: predictions for a source as it plays."""

from __future__ import annotations

import time
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import av
import numpy as np

from spirit.errors import counted, log
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference.live.feed import Feed
from spirit.inference.live.source import LiveSource, upright_rgb
from spirit.models.card import open_card
from spirit.storage.runs.folder import weights_of

if TYPE_CHECKING:
    from spirit.inference import Stream


def live(
    run: Path,
    source: LiveSource,
    *,
    threshold: float = 0.5,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> Generator[dict[str, Any], None, None]:
    """Yield each prediction as soon as it is made, and log the latency at the end.

    Args:
        run: A run folder or a weights file.
        source: The video, as it plays.
        threshold: The least score of a label that is listed, where classes may overlap.
        device: "auto" takes CUDA if there is one.
    """
    card = open_card(weights_of(run))
    card.require_streaming(run)
    # Reading starts first, or what a camera sends while the model loads would queue up.
    feed: Feed[av.VideoFrame] = Feed(card.fps, source.is_file)
    feed.start(source.frames())

    from spirit.inference import Stream

    stream = Stream(run, device=device)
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
            by_track = {task.track: _prediction(task, stream, threshold) for task in tracks.tasks}
            latencies.append(time.monotonic() - waiting_since)
            yield {
                "time": round(start + reported, 6),
                **by_track.pop(tracks.first.track),
                **({"tracks": by_track} if by_track else {}),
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


def _prediction(task: Task, stream: Stream, threshold: float) -> dict[str, Any]:
    names, scores = stream.tracks[task.track], stream.scores[task.track]
    order = np.argsort(-scores, kind="stable")
    if not task.is_exclusive:
        shown = order[scores[order] >= threshold]
    else:
        # A frame without a phase has no score above zero.
        shown = order[:1] if scores.any() else order[:0]
    return {
        "labels": [names[id] for id in shown],
        "scores": {name: round(s, 6) for name, s in zip(names, scores.tolist(), strict=True)},
    }
