"""The figures of docs/evidence/phases.md that a report does not hold.

    spirit train cholec80-timelapse --set data.root=DATA --out RUN
    python benches/phases.py scores RUN
    python benches/phases.py speed RUN/fold-1 LONG_VIDEO

"Real speed" is the time-lapse with each second's feature held for the four that it stands for.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from spirit.data.course import Course, stretches_of
from spirit.data.recordings import open_dataset
from spirit.evaluation.predictions.scores import best_classes
from spirit.inference import Predictor
from spirit.inference.offline import clip_outputs, live_scores, sequence_scores
from spirit.loader import open_frames
from spirit.storage.runs.folder import Run

SPEED_UP, CLIPPING, EXACT_SECONDS = 4, 2, 60


def opened(run: Run) -> tuple[Any, ...]:
    """Return a fold's predictor, and the features and phases of its training and test videos."""
    predictor, videos = Predictor(run.folder), open_dataset(run.config.data).videos
    return predictor, *(
        [(predictor._kept[0].all_features(videos[id].file), videos[id].ids("phase")) for id in ids]
        for ids in map(run.about["split"]["lists"].get, ("train", "test"))
    )


def slow_down(model: Any, train: list[Any]) -> None:
    features, phases = (
        [part.repeat(SPEED_UP, 0) for part in parts] for parts in zip(*train, strict=True)
    )
    model.sequence.prepare(features, phases)
    model.card.course = Course.of(phases, len(model.card.classes.phases))


def figures(scores: np.ndarray, truth: np.ndarray) -> list[float]:
    said = best_classes(scores)
    errors = np.array([abs((said == k).sum() / (truth == k).sum() - 1) for k in np.unique(truth)])
    clipping = abs((said == CLIPPING).sum() / (truth == CLIPPING).sum() - 1)
    is_sure = scores.max(axis=1) >= 0.9
    shares = (said == truth).mean(), is_sure[said != truth].mean(), is_sure.mean()
    return [*100 * np.array([*shares, np.median(errors), clipping]), len(stretches_of(said)[0])]


def scores(sweep: Path) -> None:
    rows: dict[str, list[list[float]]] = {}
    for run, _ in Run(sweep).members:
        predictor, train, ((features, truth),) = opened(run)
        model, device, late = predictor._models[0], predictor._device, np.argmax(truth == CLIPPING)
        cases = {
            "whole": (sequence_scores(model, features, device), truth),
            "live": (live_scores(model, features, device), truth),
            "from clipping": (sequence_scores(model, features[late:], device), truth[late:]),
        }
        slow_down(model, train)
        features, truth = features.repeat(SPEED_UP, 0), truth.repeat(SPEED_UP)
        cases["real speed"] = sequence_scores(model, features, device), truth
        for name, case in cases.items():
            rows.setdefault(name, []).append(figures(*case))
    print(f"{'':20} accuracy, wrong at 0.9, all at 0.9, duration error, clipping's, stretches")
    for name, values in rows.items():
        print(f"{name:20}", *(f"{value:10.1f}" for value in np.mean(values, axis=0)))


def speed(folder: Path, video: Path) -> None:
    predictor, train, _ = opened(Run(folder))
    model, frames = predictor._models[0], open_frames(video)

    def report(name: str, work: Callable[[], object], seconds: int) -> None:
        start = time.process_time()
        work()
        print(f"{name}: {(time.process_time() - start) * 60 / seconds:.2f} CPU minutes an hour")

    exact = model, frames, frames.numbers[:EXACT_SECONDS], predictor._device, predictor._runtime
    report("every second, exactly", lambda: clip_outputs(*exact), EXACT_SECONDS)
    for name in ("as trained", "at real speed"):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["SPIRIT_CACHE"] = cache
            predictor._kept[0].folder = Path(cache, "features")
            report(name, lambda: predictor.predict(video), len(frames))
            report("  again", lambda: predictor.predict(video), len(frames))
        slow_down(model, train)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["scores", "speed"])
    parser.add_argument("paths", type=Path, nargs="+")
    arguments = parser.parse_args()
    {"scores": scores, "speed": speed}[arguments.what](*arguments.paths)
